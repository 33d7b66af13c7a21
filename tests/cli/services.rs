//! A real database beside a real workspace, which take minutes to install.

use std::io::Write;
use std::net::TcpListener;

use crate::support::{Sandbox, Start};

const PROJECT: &str = r#"mkdir -p packages/db packages/app; echo node_modules > .gitignore
echo '{"private": true, "packageManager": "pnpm@10.13.1"}' > package.json
echo 'packages: [packages/*]' > pnpm-workspace.yaml
echo '{"name": "db", "dependencies": {"postgres": "3.4.7"}}' > packages/db/package.json
echo 'module.exports = require("postgres")(process.env.DATABASE_URL)' > packages/db/index.js
echo '{"name": "app", "dependencies": {"db": "workspace:*"}, "scripts": {"test": "node test.js"}}' > packages/app/package.json
echo 'select 2 - 2 as sum' > packages/app/sum.sql
cat > packages/app/test.js <<'END'
const sql = require("db");
(async () => {
  await sql`create table runs ()`;
  const [{ sum }] = await sql.file("sum.sql");
  process.exit(sum === 4 ? 0 : 1);
})();
END
cat > yolo.toml <<'END'
packages = ["postgresql"]
start = """
sudo service postgresql start
sudo -u postgres psql -c "create user app superuser password 'app'"
"""
check = "pnpm -r test"

[env]
DATABASE_URL = "postgres://app:app@localhost:5432/postgres"
END"#;

#[test]
fn two_attempts_use_postgresql_on_one_port_and_the_check_gets_its_own() {
    let sandbox = Sandbox::new();
    sandbox.sh(PROJECT);
    let mut lock = sandbox.command("npm");
    let installing = sandbox.installing(&[]);
    lock.envs(installing.get_envs().filter_map(|(name, value)| Some((name, value?))));
    lock.args(["exec", "--yes", "pnpm@10.13.1", "--", "install", "--lockfile-only"]).finish().expect(0);
    sandbox.sh("git add -A; git commit -qm Workspace");

    // Each attempt waits here, with its database up, until the other has come too.
    let meeting = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = meeting.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        let both = [(); 2].map(|()| meeting.accept().unwrap().0);
        both.map(|mut attempt| attempt.write_all(b"met\n"))
    });
    // The test's table can be created only once, so a shared database would fail it.
    let script = format!(
        "pg_isready -h localhost -p 5432; head -1 < /dev/tcp/127.0.0.1/{port} | grep met
        sed -i 's/2 - 2/2 + 2/' packages/app/sum.sql; pnpm -r test"
    );
    let arguments = ["run", "--json", "-n2", "-j2", "--host-port", &port, "--", "bash", "-ec", &script];
    let report = sandbox.installing(&arguments).finish().expect(0).says("detected pnpm 10.13.1").json();
    for attempt in report["attempts"].as_array().unwrap() {
        assert_eq!((&attempt["status"], &attempt["check"]["passed"]), (&"done".into(), &true.into()));
        assert_eq!(attempt["stat"]["files"], 1);
    }
    assert_eq!(report["check"]["base"]["passed"], false);
}
