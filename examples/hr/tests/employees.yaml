# Run with `topicveil test examples/hr`. docs/explain.md has the format.
policy: [../policy.yaml]
tests:
  - name: each reader gets only what its purpose needs
    topic: hr.employees
    workload: hr/intake
    record:
      key: "1"
      headers: {source: intake-form}
      value:
        id: 1
        manager: north
        hasLeft: false
        bank: {account: "10000001"}
        address: {street: 1 Example Road, postcode: ZZ1 1AA}
        emergencyContact: {phone: 07700 900001}
    stored:
      $key: clear
      $headers.source: clear
      $value: clear # every field that no longer path names
      bank: {encryptedWith: hr-bank}
      address: {encryptedWith: hr-address}
      emergencyContact: {encryptedWith: hr-contact}
    reads:
      - workload: hr/payroll
        purpose: salary
        gets: {bank.account: clear, address: masked, emergencyContact: masked}
      - workload: hr/payroll
        purpose: headcount
        gets: {id: clear, bank: masked}
      - workload: hr/estates
        gets: {address.street: masked, address.postcode: {equals: ZZ1****}, bank: masked}
      - workload: hr/manager-north
        purpose: duty-of-care
        gets: {emergencyContact.phone: clear}
      - workload: hr/manager-south
        purpose: duty-of-care
        gets: {emergencyContact.phone: masked}
      - {workload: hr/payroll, purpose: marketing, gets: denied}
      - {workload: hr/intake, gets: denied}

  - name: only payroll sees those who have left
    topic: hr.employees
    workload: hr/intake
    record:
      value: {id: 3, manager: north, hasLeft: true, bank: {account: "10000003"}}
    stored: {bank.account: encrypted}
    reads:
      - {workload: hr/payroll, purpose: salary, gets: {bank.account: clear}}
      - {workload: hr/estates, gets: withheld}

  - name: a record that cannot be read is not stored
    topic: hr.employees
    workload: hr/intake
    record:
      value: '{"id": 4, "bank": {"account": "10000004"'
    stored: blockedAsUnreadable
