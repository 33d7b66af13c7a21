use super::Machine;
use crate::registry::{Ecosystem::Apt, Registries};

fn guest_sources(found: &Registries) -> String {
    let lines = found.file("/etc/apt/sources.list.d/yolo.sources").lines();
    Vec::from_iter(lines.filter_map(|line| line.strip_prefix("URIs: ").or(line.strip_prefix("Suites: "))))
        .join(" ")
}

#[tokio::test]
async fn the_guest_gets_the_mirrors_that_are_labelled_as_debians() {
    let mut machine = Machine::with_apt();
    machine
        .write("etc/apt/sources.list", "deb https://vendor.test/ old main\ndeb file:/srv/debs ./\n")
        .write(
            "etc/apt/sources.list.d/a.list",
            "deb [arch=amd64] http://me:p%40w@m.test/deb_ian old main contrib\n",
        )
        .write(
            "etc/apt/sources.list.d/b.sources",
            "Types: deb\nURIs: http://security.test/security\nSuites: old-security\nComponents: main\n\n\
             Types: deb\nURIs: http://off.test/\nSuites: old\nComponents: main\nEnabled: no\n",
        )
        .write("var/lib/apt/lists/vendor.test_dists_old_InRelease", "Label: Vendor\n")
        .write("var/lib/apt/lists/m.test_deb%5fian_dists_old_InRelease", "Label: Debian\n")
        .write(
            "var/lib/apt/lists/security.test_security_dists_old-security_Release",
            "Label: Debian-Security\n",
        );
    let found = machine.find().await;
    assert_eq!(
        guest_sources(&found),
        "http://m.test/deb_ian/ trixie http://security.test/security/ trixie-security"
    );
    assert_eq!(
        found.of(Apt),
        [
            "http://m.test/deb_ian/ as me:p@w",
            "http://security.test/security/ default",
            "https://vendor.test/"
        ]
    );

    machine.debian_mirror = Some("https://me:pw@chosen.test/debian");
    let found = machine.find().await;
    assert_eq!(guest_sources(&found), "https://chosen.test/debian/ trixie");
    assert_eq!(found.of(Apt)[0], "https://chosen.test/debian/ as me:pw");
}

#[tokio::test]
async fn before_the_first_update_only_a_debian_hosts_suites_count() {
    let mut machine = Machine::with_apt();
    machine.write("mirrors", "# first\nhttps://m.test/d\tpriority:1\nhttps://spare.test/d\n").write(
        "etc/apt/sources.list",
        "deb https://vendor.test/ old main\ndeb mirror+file://ROOT/mirrors old-updates main\n\
         deb https://m.test/s old-security main\n",
    );
    let found = machine.write("etc/os-release", "VERSION_CODENAME=old\nID=debian\n").find().await;
    assert_eq!(guest_sources(&found), "https://m.test/d/ trixie https://m.test/s/ trixie-security");
    let found = machine.write("etc/os-release", "VERSION_CODENAME=old\nID=ubuntu\n").find().await;
    assert_eq!(
        guest_sources(&found),
        "http://debian.test/debian/ trixie http://security.test/security/ trixie-security"
    );
}

#[tokio::test]
async fn logins_and_proxies_stay_on_the_host_and_date_checks_carry_over() {
    let mut machine = Machine::with_apt();
    machine.debian_mirror = Some("http://a.test/");
    machine
        .write("etc/apt/sources.list", "deb https://a.test/x s main\ndeb https://a.test/y s main\ndeb http://b.test:81 s main")
        .write("etc/apt/auth.conf", "machine a.test/x login x password 1\nmachine http://b.test:82 login no password no")
        .write("etc/apt/auth.conf.d/more.conf", "machine a.test login y password 2 machine http://b.test login b password 3")
        .write(
            "etc/apt/apt.conf.d/net",
            r#"Acquire::http { Proxy "http://p.test:3128"; Proxy::b.test "DIRECT"; }; Acquire::Check-Date "false";"#,
        );
    let found = machine.find().await;
    assert_eq!(
        found.of(Apt),
        [
            "http://a.test/ via http://p.test:3128/",
            "https://a.test/x/ as x:1 via http://p.test:3128/",
            "https://a.test/y/ as y:2 via http://p.test:3128/",
            "http://b.test:81/ as b:3",
        ]
    );
    assert!(found.file("/etc/apt/apt.conf.d/90yolo").ends_with(";\nAcquire::Check-Date \"false\";\n"));
}

#[tokio::test]
async fn sources_that_apt_refuses_leave_the_defaults() {
    let found = Machine::with_apt().write("etc/apt/sources.list", "dub http://a.test/ s main").find().await;
    assert_eq!(
        found.notices,
        ["apt cannot read its own settings or sources; `apt-get indextargets` says why"]
    );
    assert_eq!(
        found.of(Apt),
        ["http://debian.test/debian/ default", "http://security.test/security/ default"]
    );
}
