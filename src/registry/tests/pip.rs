use super::Machine;
use crate::registry::Ecosystem::Pip;

#[tokio::test]
async fn each_place_outranks_those_before_it() {
    let mut machine = Machine::new();
    machine.set("PIP_CONFIG_FILE", "ROOT/named");
    for path in
        ["etc/xdg/pip/pip.conf", "etc/pip.conf", "home/.pip/pip.conf", "home/.config/pip/pip.conf", "named"]
    {
        let found = machine.write(path, &format!("[global]\nindex-url = https://a.test/{path}")).find().await;
        assert_eq!(found.of(Pip), [format!("https://a.test/{path}/")]);
    }
    // A named file replaces the user's, and not the system's.
    assert_eq!(machine.write("named", "").find().await.of(Pip), ["https://a.test/etc/pip.conf/"]);
    machine.write("named", "[global]\nindex-url = https://a.test/");
    machine.write("etc/pip.conf", "[install]\nIndex_URL: https://install.test/");
    assert_eq!(machine.find().await.of(Pip), ["https://install.test/"]);
    assert_eq!(
        machine.set("PIP_CONFIG_FILE", "/dev/null").find().await.of(Pip)[0],
        "https://pip.test/simple/ default"
    );
    assert_eq!(machine.set("PIP_INDEX_URL", "https://env.test").find().await.of(Pip), ["https://env.test/"]);
}

#[tokio::test]
async fn lists_logins_and_the_proxy() {
    let mut machine = Machine::new();
    machine.write(
        "home/.netrc",
        "# machine b.test login no\nmacdef m\nmachine b.test login no\n\n\
         machine b.test login me password \"a b\"\ndefault login any password any",
    );
    machine.write(
        "etc/pip.conf",
        "[global]\n  index-url = https://pip.test/simple/\n  proxy = u:p@p.test:8080\n  extra-index-url =\n    \
         # why\n    http://t0ken@a.test:81/x\n\n    https://b.test/y\n  \
         find-links = /opt/wheels file:///w https://c.test/w/list.html https://c.test/v1.2\n",
    );
    let found = machine.find().await;
    let expected = [
        "https://pip.test/simple/ default",
        "https://files.test/ default",
        "http://a.test:81/x/ as t0ken:",
        "https://b.test/y/ as me:a b",
        "https://c.test/w/",
        "https://c.test/v1.2/",
    ];
    assert_eq!(found.of(Pip), expected.map(|line| format!("{line} via http://u:p@p.test:8080/")));
    assert_eq!(
        found.file("/etc/pip.conf"),
        "[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\nno-input = true\n\
         extra-index-url = http://a.test:81/x/ https://b.test/y/\n\
         find-links = https://c.test/w/list.html https://c.test/v1.2/\ntrusted-host = a.test:81\n"
    );
    assert_eq!((found.file("/etc/uv/uv.toml"), found.notices.len()), ("", 0));
}

#[tokio::test]
async fn an_index_that_cannot_be_used_does_not_open_the_default() {
    for name in ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"] {
        let found = Machine::new().set(name, "htps://a.test/").find().await;
        assert_eq!((found.of(Pip), found.notices.len()), (vec![], 1), "{name}");
    }
}

#[tokio::test]
async fn pip_and_uv_lend_each_other_their_index() {
    let found = Machine::new().set("PIP_INDEX_URL", "https://a.test/").find().await;
    assert_eq!(found.file("/etc/uv/uv.toml"), "[[index]]\nurl = \"https://a.test/\"\ndefault = true\n");
    let found = Machine::new().set("UV_INDEX_URL", "https://a.test/").find().await;
    assert!(found.file("/etc/pip.conf").ends_with("\nindex-url = https://a.test/\n"));
    assert_eq!(found.of(Pip), ["https://a.test/"]);
}

#[tokio::test]
async fn uv_merges_its_variables_and_files() {
    let mut machine = Machine::new();
    machine.write(
        "etc/uv/uv.toml",
        "index-url = 'https://outranked.test'\nfind-links = ['https://links.test', 'wheels']",
    );
    machine.write(
        "home/.config/uv/uv.toml",
        "index = [{ name = 'my-own', url = 'https://own.test', explicit = true, authenticate = 'always' },
                  { name = 'first', url = 'https://outranked.test' }, { url = 'https://main.test', default = true }]",
    );
    machine.set("UV_INDEX", "first=https://first.test");
    let found =
        machine.set("UV_INDEX_MY_OWN_USERNAME", "me").set("UV_INDEX_MY_OWN_PASSWORD", "pw").find().await;
    assert_eq!(
        found.of(Pip),
        ["https://main.test/", "https://first.test/", "https://own.test/ as me:pw", "https://links.test/"]
    );
    let expected = toml::toml! {
        find-links = ["https://links.test/"]
        index = [
            { name = "first", url = "https://first.test/" },
            { name = "my-own", url = "https://own.test/", explicit = true },
            { url = "https://main.test/", default = true },
        ]
    };
    assert_eq!(found.file("/etc/uv/uv.toml").parse(), Ok(expected));
    assert_eq!(machine.set("UV_NO_CONFIG", "1").find().await.of(Pip)[2..], ["https://first.test/"]);
}
