//! No URL is granted outside the rules, and no host's name is unsafe to paste.
#![no_main]

use hyper::Method;
use url::Url;
use yolo_fuzz::address::Reach;
use yolo_fuzz::endpoint::{Endpoint, Pattern};
use yolo_fuzz::policy::{Area, Grant, Policy};
use yolo_fuzz::posts::Post;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for post in [Post::Audit, Post::GitFetch] {
        assert!(post.admit(bytes, false).is_none_or(|body| body.len() <= bytes.len()));
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(pattern) = text.parse::<Pattern>() {
        let shown = pattern.to_string();
        assert!(
            shown.chars().all(|character| character.is_ascii_alphanumeric() || "*.-_:[]".contains(character))
        );
        assert_eq!(shown.parse(), Ok(pattern));
    }

    let area = Area { url: "https://r.test/a/".parse().unwrap(), post: None, is_named: false, registry: 0 };
    let policy = Policy { reads: vec!["*.w.test".parse().unwrap()], areas: vec![area], ..Policy::default() };
    let urls = ["https://", "https://r.test/a/"].map(|start| format!("{start}{text}").parse::<Url>());
    for url in urls.into_iter().flatten() {
        assert!(policy.decide(&Method::PUT, &url, false).is_err());
        assert!(Endpoint::of(&url).is_none_or(|endpoint| policy.reach(&endpoint) == Reach::Public));
        let Ok(grant) = policy.decide(&Method::GET, &url, false) else { continue };
        let host = url.host_str().unwrap().trim_end_matches('.');
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy() + "/";
        assert_eq!(grant, Grant::Download);
        assert!(
            host.ends_with(".w.test")
                || (host == "r.test" && path.starts_with("/a/") && !path.contains("/../"))
        );
    }
});
