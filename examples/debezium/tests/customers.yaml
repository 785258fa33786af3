policy: [../policy.yaml]
tests:
  - name: a change is protected in its key, its headers, and both images of the row
    topic: shop-db.public.customers
    workload: connect/worker
    record: &change
      key: {email: ann@example.com}
      headers: {__debezium.oldkey: '{"email": "anne@example.com"}'}
      value:
        op: u
        before: {email: anne@example.com, address: 1 Example Road}
        after:
          email: ann@example.com
          full_name: Ann Example
          profile: '{"passport": "X1234567", "language": "en"}'
          notes: write to ann@example.com
    stored:
      $key.email: {encryptedWith: customer-ids}
      $headers.__debezium.oldkey: {encryptedWith: customers}
      $value: encrypted
      op: clear
      before.address: {equals: withheld}
      after.profile.language: clear
      after.notes: {equals: "write to [email]"}
    reads:
      - workload: billing/connect
        gets: {$key: clear, $value: clear, before.address: masked, after.notes: masked}
      - workload: connect/worker
        gets: {after.email: clear, after.full_name: encrypted}

  - name: a writer with no grant for the deterministic key has to wait
    topic: shop-db.public.customers
    workload: shop/web
    record: *change
    stored: held
