;; SIMD kernels for the encodings of env.proto. decoder.js owns the memory and checks all sizes.
;;
;; `source` and `target` are addresses, and every count is positive. A kernel works on whole
;; vectors, so it may read and write up to 128 bytes past the end of its data.
(module
  ;; Bytes 0 to 511 are two tables, each with one vector for every combination of four flags.
  (import "decoder" "memory" (memory 1))

  ;; At 0: the swizzle that moves consecutive literals to the flagged lanes, and zeroes the others.
  ;; At 256: 1.0 in the flagged lanes.
  (func $build_tables
    (local $index i32) (local $flags i32) (local $lane_bit i32) (local $is_set i32)
    (loop $lanes
      (local.set $flags (i32.shr_u (local.get $index) (i32.const 2)))
      (local.set $lane_bit (i32.shl (i32.const 1) (i32.and (local.get $index) (i32.const 3))))
      (local.set $is_set (i32.and (local.get $flags) (local.get $lane_bit)))
      (i32.store (i32.shl (local.get $index) (i32.const 2))
        (select
          (i32.add (i32.const 0x03020100)
            (i32.mul (i32.const 0x04040404)
              (i32.popcnt
                (i32.and (local.get $flags) (i32.sub (local.get $lane_bit) (i32.const 1))))))
          (i32.const -1)
          (local.get $is_set)))
      (f32.store offset=256 (i32.shl (local.get $index) (i32.const 2))
        (select (f32.const 1) (f32.const 0) (local.get $is_set)))
      (local.set $index (i32.add (local.get $index) (i32.const 1)))
      (br_if $lanes (i32.lt_u (local.get $index) (i32.const 64)))))
  (start $build_tables)

  ;; Expands `count` bits to bytes, 16 per iteration.
  (func (export "unpackBits") (param $source i32) (param $count i32) (param $target i32)
    (local $end i32)
    (local.set $end (i32.add (local.get $target) (local.get $count)))
    (loop $vectors
      (v128.store (local.get $target)
        (i8x16.min_u (v128.const i8x16 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1)
          (v128.and (v128.const i8x16 1 2 4 8 16 32 64 128 1 2 4 8 16 32 64 128)
            (i8x16.swizzle (v128.load16_splat (local.get $source))
              (v128.const i8x16 0 0 0 0 0 0 0 0 1 1 1 1 1 1 1 1)))))
      (local.set $source (i32.add (local.get $source) (i32.const 2)))
      (local.set $target (i32.add (local.get $target) (i32.const 16)))
      (br_if $vectors (i32.lt_u (local.get $target) (local.get $end)))))

  ;; Expands `count` nibbles to bytes, 32 per iteration.
  (func (export "unpackNibbles") (param $source i32) (param $count i32) (param $target i32)
    (local $end i32) (local $low v128) (local $high v128)
    (local.set $end (i32.add (local.get $target) (local.get $count)))
    (loop $vectors
      (local.set $low (v128.and (v128.load (local.get $source)) (i8x16.splat (i32.const 15))))
      (local.set $high (i8x16.shr_u (v128.load (local.get $source)) (i32.const 4)))
      (v128.store (local.get $target)
        (i8x16.shuffle 0 16 1 17 2 18 3 19 4 20 5 21 6 22 7 23
          (local.get $low) (local.get $high)))
      (v128.store offset=16 (local.get $target)
        (i8x16.shuffle 8 24 9 25 10 26 11 27 12 28 13 29 14 30 15 31
          (local.get $low) (local.get $high)))
      (local.set $source (i32.add (local.get $source) (i32.const 16)))
      (local.set $target (i32.add (local.get $target) (i32.const 32)))
      (br_if $vectors (i32.lt_u (local.get $target) (local.get $end)))))

  ;; One-hot encodes grids of `cell_count` bytes: a cell with the value n sets plane n - 1.
  ;; A true comparison gives -1, whose absolute value is 1. The next plane overwrites the excess.
  (func (export "expandPlanes")
    (param $source i32) (param $grid_count i32) (param $cell_count i32) (param $plane_count i32)
    (param $target i32)
    (local $grid_end i32) (local $value i32) (local $values v128) (local $cell i32) (local $out i32)
    (loop $grids
      (local.set $grid_end (i32.add (local.get $source) (local.get $cell_count)))
      (local.set $value (i32.const 1))
      (loop $planes
        (local.set $values (i8x16.splat (local.get $value)))
        ;; After one unaligned vector, the stores are aligned, which is about 10% faster.
        (v128.store (local.get $target)
          (i8x16.abs (i8x16.eq (v128.load (local.get $source)) (local.get $values))))
        (local.set $out (i32.and (i32.add (local.get $target) (i32.const 16)) (i32.const -16)))
        (local.set $cell
          (i32.add (local.get $source) (i32.sub (local.get $out) (local.get $target))))
        (loop $cells
          (v128.store (local.get $out)
            (i8x16.abs (i8x16.eq (v128.load (local.get $cell)) (local.get $values))))
          (v128.store offset=16 (local.get $out)
            (i8x16.abs (i8x16.eq (v128.load offset=16 (local.get $cell)) (local.get $values))))
          (v128.store offset=32 (local.get $out)
            (i8x16.abs (i8x16.eq (v128.load offset=32 (local.get $cell)) (local.get $values))))
          (local.set $out (i32.add (local.get $out) (i32.const 48)))
          (local.set $cell (i32.add (local.get $cell) (i32.const 48)))
          (br_if $cells (i32.lt_u (local.get $cell) (local.get $grid_end))))
        (local.set $target (i32.add (local.get $target) (local.get $cell_count)))
        (local.set $value (i32.add (local.get $value) (i32.const 1)))
        (br_if $planes (i32.le_u (local.get $value) (local.get $plane_count))))
      (local.set $source (local.get $grid_end))
      (local.set $grid_count (i32.sub (local.get $grid_count) (i32.const 1)))
      (br_if $grids (local.get $grid_count))))

  ;; Decodes `count` floats, 8 per iteration, and returns the address after the last literal read.
  ;; Literals are copied as bits, which preserves -0 and NaN payloads.
  (func (export "unpackSparse")
    (param $one_flags i32) (param $literal_flags i32) (param $literals i32) (param $count i32)
    (param $target i32) (result i32)
    (local $end i32) (local $ones i32) (local $flags i32) (local $low_flags i32)
    (local.set $end (i32.add (local.get $target) (i32.shl (local.get $count) (i32.const 2))))
    (loop $vectors
      (local.set $ones (i32.load8_u (local.get $one_flags)))
      (local.set $flags (i32.load8_u (local.get $literal_flags)))
      (local.set $low_flags (i32.and (local.get $flags) (i32.const 0x0f)))
      ;; A table's vector is at 16 times its flags, so high flags need no shift.
      (v128.store (local.get $target)
        (v128.or
          (i8x16.swizzle (v128.load (local.get $literals))
            (v128.load (i32.shl (local.get $low_flags) (i32.const 4))))
          (v128.load offset=256
            (i32.shl (i32.and (local.get $ones) (i32.const 0x0f)) (i32.const 4)))))
      (v128.store offset=16 (local.get $target)
        (v128.or
          (i8x16.swizzle
            (v128.load
              (i32.add (local.get $literals)
                (i32.shl (i32.popcnt (local.get $low_flags)) (i32.const 2))))
            (v128.load (i32.and (local.get $flags) (i32.const 0xf0))))
          (v128.load offset=256 (i32.and (local.get $ones) (i32.const 0xf0)))))
      (local.set $literals
        (i32.add (local.get $literals) (i32.shl (i32.popcnt (local.get $flags)) (i32.const 2))))
      (local.set $one_flags (i32.add (local.get $one_flags) (i32.const 1)))
      (local.set $literal_flags (i32.add (local.get $literal_flags) (i32.const 1)))
      (local.set $target (i32.add (local.get $target) (i32.const 32)))
      (br_if $vectors (i32.lt_u (local.get $target) (local.get $end))))
    (local.get $literals)))
