;; A teaching example and no protection: shifts each byte by the record's `encryptionKey` header,
;; a decimal number. A record with no such header is refused.
(module
  (memory (export "memory") 1)
  (data (i32.const 0) "encryptionKey")

  ;; The input goes after the header's name, in as many more pages as it needs.
  (func (export "allocate") (param $size i32) (result i32)
    (drop (memory.grow (i32.shr_u (i32.add (local.get $size) (i32.const 32)) (i32.const 16))))
    (i32.const 16))

  (func (export "writer") (param i32 i32 i32 i32) (result i64)
    (call $shift (local.get 0) (local.get 1) (call $key (local.get 2) (local.get 3)) (i32.const 1)))

  (func (export "reader") (param i32 i32 i32 i32) (result i64)
    (call $shift (local.get 0) (local.get 1) (call $key (local.get 2) (local.get 3)) (i32.const -1)))

  (func $shift (param $start i32) (param $length i32) (param $key i32) (param $sign i32) (result i64)
    (local $at i32) (local $end i32)
    (if (i32.lt_s (local.get $key) (i32.const 0)) (then (return (i64.const -1))))
    (local.set $key (i32.mul (local.get $key) (local.get $sign)))
    (local.set $end (i32.add (local.tee $at (local.get $start)) (local.get $length)))
    (loop $bytes
      (if (i32.lt_u (local.get $at) (local.get $end))
        (then
          (i32.store8 (local.get $at) (i32.add (i32.load8_u (local.get $at)) (local.get $key)))
          (local.set $at (i32.add (local.get $at) (i32.const 1)))
          (br $bytes))))
    (i64.or
      (i64.shl (i64.extend_i32_u (local.get $start)) (i64.const 32))
      (i64.extend_i32_u (local.get $length))))

  ;; The last `encryptionKey` header, or -1.
  (func $key (param $at i32) (param $length i32) (result i32)
    (local $end i32) (local $key i32) (local $is_ours i32) (local $size i32)
    (local.set $end (i32.add (local.get $at) (local.get $length)))
    (local.set $key (i32.const -1))
    (loop $headers
      (if (i32.ge_u (local.get $at) (local.get $end)) (then (return (local.get $key))))
      ;; Two overlapping words cover the name's 13 bytes.
      (local.set $is_ours
        (i32.and
          (i32.eq (i32.load (local.get $at)) (i32.const 13))
          (i32.and
            (i64.eq (i64.load offset=4 (local.get $at)) (i64.load (i32.const 0)))
            (i64.eq (i64.load offset=9 (local.get $at)) (i64.load (i32.const 5))))))
      (local.set $at (i32.add (local.get $at) (i32.add (i32.load (local.get $at)) (i32.const 8))))
      (local.set $size (i32.load (i32.sub (local.get $at) (i32.const 4))))
      (if (i32.gt_s (local.get $size) (i32.const 0))
        (then
          (if (local.get $is_ours)
            (then (local.set $key (call $number (local.get $at) (local.get $size)))))
          (local.set $at (i32.add (local.get $at) (local.get $size)))))
      (br $headers))
    (unreachable))

  ;; Decimal digits modulo 256, or -1.
  (func $number (param $at i32) (param $size i32) (result i32)
    (local $number i32) (local $digit i32)
    (loop $digits
      (local.set $digit (i32.sub (i32.load8_u (local.get $at)) (i32.const 48)))
      (if (i32.gt_u (local.get $digit) (i32.const 9)) (then (return (i32.const -1))))
      (local.set $number (i32.add (i32.mul (local.get $number) (i32.const 10)) (local.get $digit)))
      (local.set $at (i32.add (local.get $at) (i32.const 1)))
      (br_if $digits (local.tee $size (i32.sub (local.get $size) (i32.const 1)))))
    (i32.and (local.get $number) (i32.const 255))))
