use serde_json::{Value, json};

use super::Machine;
use crate::image::base::BaseImage;
use crate::registry::Ecosystem::Conda;
use crate::registry::search::Search;
use crate::registry::{Registries, conda};

#[tokio::test]
async fn channels_are_merged_and_each_is_its_own_prefix() {
    let mut machine = Machine::new();
    machine.set("CONDA_CHANNELS", "first").set("PASS", "pw").write(
        "home/.mambarc",
        "channels: [defaults, mine/label/dev, both, 'https://c.test/t/tk-1/x', /srv/channel, nodefaults]
channel_alias: https://me:${PASS}@alias.test/conda
proxy_servers: { 'https://c.test': 'http://p.test' }",
    );
    machine.write(
        "etc/conda/condarc.d/site.yml",
        "channels: [last]
channel_alias: https://outranked.test
default_channels: ['https://d.test/main']
custom_channels: { mine: 'https://mine.test/base/' }
custom_multichannels: { both: ['https://m.test/1'] }",
    );
    let found = machine.find().await;
    assert_eq!(
        found.of(Conda),
        [
            "https://alias.test/conda/first/ as me:pw",
            "https://d.test/main/",
            "https://mine.test/base/mine/label/dev/",
            "https://m.test/1/",
            "https://c.test/x/ via http://p.test/",
            "https://alias.test/conda/last/ as me:pw",
            "https://mine.test/base/mine/",
        ]
    );
    assert_eq!(
        serde_json::from_str::<Value>(found.file("/etc/conda/.condarc")).unwrap(),
        json!({
            "channels": [
                "https://alias.test/conda/first", "https://d.test/main", "https://mine.test/base/mine/label/dev",
                "https://m.test/1", "https://c.test/x", "https://alias.test/conda/last",
            ],
            "channel_alias": "https://alias.test/conda",
            "default_channels": ["https://d.test/main"],
            "custom_channels": { "mine": "https://mine.test/base" },
            "custom_multichannels": { "both": ["https://m.test/1"] },
        })
    );
    assert_eq!(found.notices, ["a conda channel is used without the token in its path"]);
}

#[tokio::test]
async fn a_bare_name_needs_the_tools_own_alias() {
    let mut machine = Machine::new();
    let found = machine.write("home/.condarc", "channels: [bio]").find().await;
    assert_eq!((found.of(Conda).len(), found.notices.len()), (0, 1));

    let answer =
        "echo 'channels: []'; echo 'channel_alias: https://alias.test'; echo 'default_channels: [main]'";
    machine.program("conda/bin/conda", answer).set("CONDA_EXE", "ROOT/conda/bin/conda");
    assert_eq!(machine.find().await.of(Conda), ["https://alias.test/bio/ default"]);
    assert_eq!(
        machine.write("home/.condarc", "").find().await.of(Conda),
        ["https://alias.test/main/ default"]
    );
    machine.write("conda/.condarc", "channels: [forge]");
    assert_eq!(machine.find().await.of(Conda), ["https://alias.test/forge/ default"]);
}

#[tokio::test]
async fn conda_forge_follows_the_settings_and_needs_no_conda() {
    let forge = async |settings: &str| {
        let mut machine = Machine::new();
        machine.write("home/.condarc", settings);
        let (host, image) = (machine.host(), BaseImage { folder: machine.path("image") });
        let found = conda::forge(Search::new(machine.root.path(), &host, &image)).await;
        Registries { all: Vec::from_iter(found), ..Registries::default() }.of(Conda).concat()
    };
    let default = forge("").await;
    assert!(default.starts_with("https://") && default.ends_with("/conda-forge/ default"), "{default}");
    for (settings, expected) in [
        ("channels: [bio, conda-forge]", default.as_str()),
        ("channel_alias: https://me:pw@a.test/c", "https://a.test/c/conda-forge/ as me:pw"),
        ("custom_channels: {conda-forge: 'https://b.test'}", "https://b.test/conda-forge/"),
        ("channels: [bio, 'https://c.test/conda-forge-remote/']", "https://c.test/conda-forge-remote/"),
        ("custom_multichannels: {conda-forge: ['https://d.test/all']}", "https://d.test/all/"),
    ] {
        assert_eq!(forge(settings).await, expected);
    }
}
