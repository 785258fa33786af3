#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    topicveil_fuzz::wire::fuzzing::frame(input);
});
