use super::Machine;
use crate::registry::Ecosystem::Npm;

#[tokio::test]
async fn each_place_outranks_those_before_it() {
    let mut machine = Machine::new();
    machine.program("node/bin/node", "").link("bin/node", "ROOT/node/bin/node");
    machine.program("npm/bin/npm-cli.js", "").link("bin/npm", "ROOT/npm/bin/npm-cli.js");
    for path in ["npm/npmrc", "node/etc/npmrc", "home/.npmrc"] {
        let found = machine.write(path, &format!("registry=https://a.test/{path}")).find().await;
        assert_eq!(found.of(Npm), [format!("https://a.test/{path}/")]);
    }
    machine
        .set("npm_config_userconfig", "~/other")
        .write("home/other", "prefix=${HERE}/own")
        .set("HERE", "ROOT");
    assert_eq!(
        machine.write("own/etc/npmrc", "registry=https://own.test").find().await.of(Npm),
        ["https://own.test/"]
    );
    machine.write("npm/npmrc", "globalconfig=ROOT/etc/npmrc").write("etc/npmrc", "registry=https://etc.test");
    assert_eq!(machine.find().await.of(Npm), ["https://etc.test/"]);
    assert_eq!(
        machine.set("NPM_CONFIG_REGISTRY", "https://npm.test").find().await.of(Npm),
        ["https://npm.test/ default"]
    );
}

#[tokio::test]
async fn scopes_take_the_login_with_the_longest_path() {
    let mut machine = Machine::new();
    machine.set("TOKEN", "t0ken").set("npm_config_//d.test/:_authToken", "from-env").write(
        "home/.npmrc",
        "; @no:registry=https://no.test
        @a:registry = https://a.test/x/y ; why
        @b:registry = \"https://a.test/xy${UNSET?}\"
        @c:registry = http://c.test:81/
        @d:registry = https://d.test/
        //a.test/x:_authToken=${TOKEN}
        //a.test/:_auth=bWU6cHc=
        //c.test:81/:username=you
        //c.test:81/:_password=cHc=
        //npm.test/:_authToken=${UNSET}
        https-proxy=http://p.test
        noproxy=.a.test,c.test,pm.test",
    );
    let found = machine.find().await;
    assert_eq!(
        found.of(Npm),
        [
            "https://npm.test/ default via http://p.test/",
            "https://a.test/x/y/ as Bearer t0ken",
            "https://a.test/xy/ as me:pw",
            "http://c.test:81/ as you:pw",
            "https://d.test/ as Bearer from-env via http://p.test/",
        ]
    );
    let lines = "update-notifier=false\nregistry=https://npm.test/\n@a:registry=https://a.test/x/y/\n\
                 @b:registry=https://a.test/xy/\n@c:registry=http://c.test:81/\n@d:registry=https://d.test/\n";
    assert_eq!(found.file("/etc/npmrc"), lines);
    assert_eq!(found.file("/home/agent/.npmrc"), format!("{lines}prefix=/home/agent/.local\n"));
}

#[tokio::test]
async fn yarn_is_told_the_same_registries() {
    let mut machine = Machine::new();
    machine.write("home/.npmrc", "registry=http://me:pw@a.test:81/npm/\n@team:registry=https://b.test\n");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(machine.find().await.file("/home/agent/.yarnrc.yml"))
            .unwrap(),
        serde_json::json!({
            "npmRegistryServer": "http://a.test:81/npm",
            "npmScopes": {"team": {"npmRegistryServer": "https://b.test"}},
            "unsafeHttpWhitelist": ["a.test"],
        })
    );
}
