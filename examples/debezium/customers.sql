CREATE TABLE customers (
  email     text PRIMARY KEY,
  full_name text NOT NULL,
  ssn       text,
  phone     bigint,
  salary    numeric(20, 2),
  debt      numeric,
  born      date,
  photo     bytea,
  cards     text[],
  profile   jsonb,
  notes     json,
  address   text,
  income    numeric(20, 2),
  tier      text NOT NULL DEFAULT 'basic'
);
-- Updates and deletions then carry the whole old row.
ALTER TABLE customers REPLICA IDENTITY FULL;
