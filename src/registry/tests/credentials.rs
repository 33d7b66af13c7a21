use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use super::Machine;

/// In every planted credential and proxy. Lower case, since a mangled URL may make a host of it.
const MARK: &str = "planted";

/// Each `URL` becomes one with a credential somewhere in it, and each `KEY` a credential.
const FILES: [(&str, &str); 11] = [
    ("etc/apt/sources.list", "deb URL old main\ndeb URL old-security main\n"),
    ("etc/apt/auth.conf", "machine a.test login me password KEY\n"),
    ("etc/apt/apt.conf.d/net", "Acquire::http::Proxy \"http://KEY.test\";\n"),
    ("home/.netrc", "machine a.test login KEY password KEY\n"),
    (
        "etc/pip.conf",
        "[global]\nindex-url = URL\nextra-index-url = URL\n  URL\nfind-links = URL\nproxy = KEY.test\n",
    ),
    (
        "etc/uv/uv.toml",
        "find-links = ['URL']\n[[index]]\nname = 'a'\nurl = 'URL'\n[pip]\nindex-url = 'URL'\n",
    ),
    (
        "home/.npmrc",
        "registry=URL\n@a:registry=URL\n//a.test/:_authToken=KEY\nproxy=http://me:KEY@KEY.test\n",
    ),
    (
        "home/.cargo/config.toml",
        "[registries.a]\nindex = 'sparse+URL'\n[registries.b]\nindex = 'URL'\n[source.crates-io]\n\
         replace-with = 'c'\n[source.c]\nregistry = 'sparse+URL'\n[source.d]\nregistry = 'URL'\nreplace-with = 'a'\n",
    ),
    ("home/.cargo/credentials.toml", "[registries.a]\ntoken = 'KEY'\n"),
    ("home/.config/go/env", "GOPROXY=URL|URL\nGOSUMDB=sum.test URL\n"),
    (
        "home/.condarc",
        "channels: [a, b, 'URL', 'https://a.test/t/KEY/c']\nchannel_alias: 'URL'\ndefault_channels: ['URL']\n\
         custom_channels: { b: 'https://a.test/t/KEY' }\ncustom_multichannels: { c: ['URL'] }\n",
    ),
];
const VARIABLES: [(&str, &str); 9] = [
    ("PIP_EXTRA_INDEX_URL", "URL URL"),
    ("UV_INDEX", "b=URL URL"),
    ("UV_INDEX_A_PASSWORD", "KEY"),
    ("npm_config_registry", "URL"),
    ("CARGO_REGISTRIES_E_INDEX", "sparse+URL"),
    ("CARGO_REGISTRIES_E_TOKEN", "KEY"),
    ("GOPROXY", "URL,direct"),
    ("GOSUMDB", "URL"),
    ("CONDA_CHANNELS", "URL,URL"),
];
const URLS: [&str; 12] = [
    "https://me:KEY@a.test/x",
    "http://KEY@a.test:81",
    "https://KEY:@a.test/x/",
    "https://me@KEY:KEY@a.test/x",
    "https://a.test/x?token=KEY",
    "https://a.test/x#KEY",
    "https://a.test/IN_VARIABLE/x",
    "https://KEY/KEY@a.test/x",
    "https://me:1#KEY@a.test/x",
    "https://me:KEY@a.test:port/",
    "ssh://me:KEY@a.test/x",
    "me:KEY@a.test/x",
];

fn plant(template: &str, rng: &mut Rng) -> String {
    let mut text = template.to_owned();
    while text.contains("URL") {
        text = text.replacen("URL", rng.choice(URLS).unwrap(), 1);
    }
    let ending = rng.choice(["", "=", "%2F", "+", "-_."]).unwrap();
    text.replace("KEY", &format!("{MARK}{ending}")).replace("IN_VARIABLE", &format!("{MARK}-in-variable"))
}

#[tokio::test]
async fn no_planted_credential_reaches_the_guest_a_url_or_a_notice() {
    let (mut logins, mut notices) = (0, 0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut machine = Machine::with_apt();
        machine.write("etc/os-release", "ID=debian\nVERSION_CODENAME=old\n");
        machine.set("SOME_TOKEN", &format!("{MARK}-in-variable"));
        for (path, template) in FILES {
            let mut content = plant(template, &mut rng);
            // A parser's complaint may quote the line.
            if rng.u8(..5) == 0 {
                content += &plant(rng.choice(["x = 'KEY", "[KEY", "KEY", "x: [KEY: }"]).unwrap(), &mut rng);
            }
            machine.write(path, &content);
        }
        for (name, template) in VARIABLES {
            if rng.bool() {
                machine.set(name, &plant(template, &mut rng));
            }
        }

        let found = machine.find().await;
        let urls = Vec::from_iter(found.all.iter().map(|registry| registry.url.as_str()));
        let seen = format!("{:#?}", (&found.guest_files, &found.guest_env, &urls, &found.notices));
        let encoded = ["", "me:"].map(|user| BASE64_STANDARD.encode(format!("{user}{MARK}"))[..8].to_owned());
        assert!(!seen.contains(MARK) && !encoded.iter().any(|it| seen.contains(it)), "seed {seed}: {seen}");
        assert!(
            urls.iter().all(|url| url.ends_with('/') && !url.contains(['@', '?', '#'])),
            "seed {seed}: {seen}"
        );
        logins += found.all.iter().filter(|registry| registry.authorization.is_some()).count();
        notices += found.notices.len();
    }
    assert!(logins > 1000 && notices > 1000, "too little was read: {logins} logins, {notices} notices");
}
