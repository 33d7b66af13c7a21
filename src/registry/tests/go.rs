use std::fs;

use super::Machine;
use crate::registry::Ecosystem::Go;

#[tokio::test]
async fn variables_outrank_the_users_file_and_that_the_installation() {
    let mut machine = Machine::new();
    machine.program("go/bin/go", "exit 1").link("bin/go", "ROOT/go/bin/go");
    machine.write("go/go.env", "# GOSUMDB=off\nGOPROXY=https://go.test,direct\nGOSUMDB=sum.test\n");
    assert_eq!(machine.find().await.of(Go), ["https://go.test/ default", "https://sum.test/ default"]);

    machine.write(
        "home/.config/go/env",
        "GOPROXY=off\nGOSUMDB=sum.test+k/ey https://me:pw@s.test/db\nGOPRIVATE=*.test\n",
    );
    machine.write("home/.netrc", "machine a.test login me password pw\nmachine b.test login me password pw");
    let found = machine.set("GOPROXY", "file:///cache,a.test/go/|http://b.test,direct").find().await;
    assert_eq!(
        found.of(Go),
        ["https://a.test/go/ as me:pw", "http://b.test/", "https://s.test/db/ as me:pw"]
    );
    assert_eq!(
        found.file("/home/agent/.config/go/env"),
        "GOPROXY=https://a.test/go|http://b.test,direct\nGOSUMDB=sum.test+k/ey https://s.test/db\nGOPRIVATE=*.test\n"
    );
    assert!(machine.set("GOPROXY", "off").set("GOSUMDB", "off").find().await.of(Go).is_empty());
}

#[tokio::test]
async fn a_go_without_that_file_is_asked_once() {
    for (script, registries, notices) in [("echo https://go.test; echo sum.test", 2, 0), ("exit 1", 0, 1)] {
        let mut machine = Machine::new();
        machine.program("bin/go", &format!("echo \"$*\" >>ROOT/asked; {script}"));
        assert_eq!(machine.find().await.notices.len(), notices);
        assert_eq!(machine.find().await.of(Go).len(), registries);
        assert_eq!(fs::read_to_string(machine.path("asked")).unwrap(), "env GOPROXY GOSUMDB\n");
    }
}

#[tokio::test]
async fn a_host_without_go_gets_the_images_defaults() {
    let mut machine = Machine::new();
    let found =
        machine.write("image/registries", "go https://go.test\ngo-sums https://sum.test\n").find().await;
    assert_eq!(found.of(Go), ["https://go.test/ default", "https://sum.test/ default"]);
    assert_eq!(
        found.file("/home/agent/.config/go/env"),
        "GOPROXY=https://go.test,direct\nGOSUMDB=sum.test\n"
    );
}
