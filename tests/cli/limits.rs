//! Work that is over a limit. The limits themselves are tested with crafted packs, in `src/repo`.

use crate::support::{Sandbox, Start};

#[test]
fn work_over_a_limit_is_named_kept_and_recovered_without_the_excess() {
    let sandbox = Sandbox::new();
    sandbox.sh("head -c 5M /dev/zero > zeros; git add zeros; git commit -qm Zeros");
    // Hashing four gigabytes would take minutes, so they are a thousand names for one file, in the command's
    // index and in the one that the guest falls back on.
    let script = r#"id=$(git rev-parse HEAD:zeros); seq -f "100644 $id	bulk/%g" 1000 | git update-index --index-info
        seq -f bulk/%g 1000 | git update-index --skip-worktree --stdin
        sudo nsenter -t 1 -m -r sh -ec 'cd /run; cp yolo/git/index .; mount --bind index yolo/share/seed/index'
        mkdir bulk; echo new | tee bulk/new bulky > hello.txt; seq 200000 | git commit -qaF -"#;
    let result = sandbox.run(&["--json"], script).finish().expect(125);
    let id = result.attempt()["id"].as_str().unwrap().to_owned();
    result
        .says("over the limit on inflated size (4.0 GiB)")
        .says(&format!("yolo recover {id} --without PATH"));

    sandbox.yolo(&["recover", "--without", "../bulk"]).finish().expect(2).says("inside the repository");
    let result = sandbox.yolo(&["recover", "--without", "bulk"]).finish().expect(0);
    let result =
        result.says("not its commits").says("limit on the size of a commit with its message (1.0 MiB)");
    assert_eq!(sandbox.sh(&format!("git diff --name-only main {}", result.branch())), "bulky\nhello.txt");
    sandbox.assert_tidy();
}
