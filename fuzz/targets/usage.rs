//! A reply counts the same wherever it is split, and nothing in a request hides a remote tool after it.
#![no_main]

use yolo_fuzz::request::Request;
use yolo_fuzz::usage::Meter;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [whole, split] = [usize::MAX, bytes.len() % 13 + 1].map(|size| {
        let mut meter = Meter::default();
        bytes.chunks(size).for_each(|chunk| meter.push(chunk));
        meter.flush();
        (meter.tokens, meter.is_final)
    });
    assert_eq!(whole, split);

    let body = [b"{", bytes, br#","tools":[{"type":"web_search"}]}"#].concat();
    assert!(Request::read(&body).ok().is_none_or(|request| request.remote.is_some()));
});
