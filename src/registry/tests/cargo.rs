use super::Machine;
use crate::registry::Ecosystem::{Cargo, CargoGit};

#[tokio::test]
async fn the_end_of_a_chain_replaces_the_default() {
    let mut machine = Machine::new();
    machine.set("CARGO_HOME", "ROOT/cargo").write("cargo/config.toml", "outranked by the older name").write(
        "cargo/config",
        "http.proxy = 'p.test:1'
        [source]
        crates-io.replace-with = 'middle'
        middle.replace-with = 'mirror'
        mirror.registry = 'sparse+https://mirror.test/index/'
        unused.registry = 'sparse+https://unused.test/'",
    );
    let found = machine.find().await;
    assert_eq!(found.of(Cargo), ["https://mirror.test/index/ via http://p.test:1/"]);
    let expected = toml::toml! {
        [source.crates-io]
        replace-with = "mirror"
        [source.mirror]
        registry = "sparse+https://mirror.test/index/"
    };
    assert_eq!(found.file("/.cargo/config.toml").parse(), Ok(expected));
}

#[tokio::test]
async fn a_folder_or_a_ring_leaves_the_default() {
    for sources in ["a.directory = '/vendor'", "a.replace-with = 'crates-io'"] {
        let config = format!("[source]\ncrates-io.replace-with = 'a'\n{sources}");
        let found = Machine::new().write("home/.cargo/config.toml", &config).find().await;
        assert!(matches!(&found.of(Cargo)[..], [only] if only.ends_with(" default")), "{sources}");
        assert_eq!(found.file("/.cargo/config.toml"), "");
    }
}

#[tokio::test]
async fn a_private_registry_has_a_stand_in_token_in_the_guest() {
    let mut machine = Machine::new();
    machine.write("home/.cargo/credentials.toml", "registries = { my-own.token = 'Bearer 1', old.token = '2' }").write(
        "home/.cargo/config.toml",
        "source.crates-io.replace-with = 'my-own'
        registries = { my-own.index = 'sparse+https://outranked.test/', old.index = 'https://git.test/index.git' }",
    );
    machine.set("CARGO_REGISTRIES_MY_OWN_INDEX", "sparse+https://own.test/");
    machine.set("CARGO_REGISTRIES_CI_INDEX", "sparse+https://ci.test/").set("CARGO_REGISTRIES_CI_TOKEN", "3");
    let found = machine.find().await;
    assert_eq!(found.of(Cargo), ["https://own.test/ as Bearer 1", "https://ci.test/ as 3"]);
    assert_eq!(found.of(CargoGit), ["https://git.test/index.git/"]);
    let expected = toml::toml! {
        [source.crates-io]
        replace-with = "my-own"
        [registries]
        my-own = { index = "sparse+https://own.test/", token = "yolo", credential-provider = "cargo:token" }
        old = { index = "https://git.test/index.git" }
    };
    assert_eq!(found.file("/.cargo/config.toml").parse(), Ok(expected));
    assert_eq!(
        found.guest_env,
        [("TOKEN", "yolo"), ("CREDENTIAL_PROVIDER", "cargo:token"), ("INDEX", "sparse+https://ci.test/")]
            .map(|(key, value)| (format!("CARGO_REGISTRIES_CI_{key}"), value.to_owned()))
    );
}
