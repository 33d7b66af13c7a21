#[path = "../../../tests/cli/support/image.rs"]
#[allow(dead_code, reason = "the tests with a VM use the rest")]
mod image;
#[path = "../../../tests/cli/support/server.rs"]
#[allow(clippy::duplicate_mod, reason = "the gateway's tests keep theirs private")]
mod server;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::image::{Image, Tar, digest, gzip};
use self::server::{Asked, Reply, Server, reply};
use super::*;

const PASSWORD: &str = "pass:word-7c1e";

fn layers() -> Vec<Vec<u8>> {
    ["a", "b", "c"].map(|name| Tar::new().file(name, name.repeat(100_000)).finish()).into()
}

fn sample() -> Image {
    Image::new("amd64", &["A=b=c", "broken", "=x"], &layers())
}

/// An index of `sample` and an image for another processor.
fn indexed() -> Image {
    let mut image = sample();
    let mut own = image.add("manifest.v1+json", image.manifest.to_string().into());
    own["platform"] = json!({"os": "linux", "architecture": "amd64"});
    let other = |platform| json!({"digest": digest(b"absent"), "size": 6, "platform": platform});
    let arm = other(json!({"os": "linux", "architecture": "arm64"}));
    let newer = other(json!({"os": "linux", "architecture": "amd64", "variant": "v4"}));
    image.manifest = json!({"schemaVersion": 2, "manifests": [arm, newer, own]});
    image
}

struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o700)).unwrap();
    }

    fn write_layout(&self, images: &[(&str, &Image)]) {
        Image::layout(images).iter().for_each(|(path, bytes)| self.write(&format!("layout/{path}"), bytes));
    }

    /// All that the folder holds afterwards, or the error.
    async fn fetch(&self, source: &str, limit: ByteSize) -> Result<Vec<Vec<u8>>, String> {
        let (home, folder) = (self.0.path(), tempfile::tempdir().unwrap());
        let host = Host::new([("PATH".into(), home.join("bin").into())].into(), home.into(), "yolo".into());
        let source = source.parse::<Source>().unwrap().anchored(home);
        let fetched = source.fetch(&host, folder.path(), limit, &Reporter::muted()).await;
        let fetched = fetched.map_err(|error| Problem::of(&error).message)?;
        assert_eq!(fetched.env, [("A".into(), "b=c".into())]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), fetched.layers);
        Ok((0..fetched.layers)
            .map(|number| fs::read(folder.path().join(format!("{number}.tar"))).unwrap())
            .collect())
    }

    async fn gets(&self, source: &str) {
        assert!(self.fetch(source, ByteSize::mib(1)).await.unwrap() == layers(), "{source}");
    }

    async fn refuses(&self, source: &str, words: &str) {
        let error = self.fetch(source, ByteSize::mib(1)).await.map(drop).unwrap_err();
        assert!(error.contains(words) && !error.contains(PASSWORD), "{source}: {error}");
    }
}

fn serve(image: &Image, request: &Asked) -> Reply {
    match request.uri().path().rsplit('/').next().unwrap() {
        "" => reply(200, &[], ""),
        "latest" => reply(200, &[], image.manifest.to_string()),
        name => image.blobs.get(name).map_or(reply(404, &[], ""), |blob| reply(200, &[], blob.clone())),
    }
}

fn start(answer: impl Fn(&Asked) -> Reply + Send + Sync + 'static) -> Arc<Server> {
    Server::start("127.0.0.1:0", None, answer)
}

fn authorization(request: &Asked) -> &str {
    request.headers().get("authorization").map_or("", |value| value.to_str().unwrap())
}

#[test]
fn a_source_reads_back_as_itself() {
    let archives =
        ["./a", "/a b", "a.tar", "out/a.tar.gz", "oci:a", "oci-archive:a:v1", "docker-archive:/a:app:1"];
    let references = ["node", "localhost:5000/a/b:1", "docker://node:22", "docker://a.tar", "docker://oci:1"];
    for text in archives.iter().chain(&references) {
        let source = text.parse::<Source>().unwrap();
        let again = source.to_string().parse::<Source>().unwrap();
        assert_eq!(matches!(again.0, Place::Archive { .. }), archives.contains(text), "{text}");
        assert_eq!(again.to_string(), source.to_string());
    }
    for text in ["", "Node", "a b", "oci:", "https://example.test/a", "a@sha256:12", "a:é", "a/../b"] {
        assert!(text.parse::<Source>().is_err(), "{text}");
    }
}

#[tokio::test]
async fn archives_and_layouts_give_their_layers() {
    let home = Home::new();
    let archive = home.0.path().join("image.tar");
    let identity = || archive.to_str().unwrap().parse::<Source>().unwrap().identity().unwrap();
    sample().save(&archive);
    let before = identity();
    indexed().save(&archive);
    assert_ne!(identity(), before);
    home.gets("image.tar").await;
    home.write("image.tgz", gzip(&fs::read(&archive).unwrap()));
    home.gets("image.tgz").await;
    assert!(home.fetch("image.tar", ByteSize::kib(250)).await.unwrap_err().contains("unpacks to more than"));
    home.write("short.tar", &fs::read(&archive).unwrap()[..50_000]);
    home.refuses("short.tar", "corrupt").await;
    home.write("text.tar", "text\n".repeat(500));
    home.refuses("text.tar", "not an OCI archive").await;

    home.write_layout(&[("v1", &sample()), ("arm", &Image::new("arm64", &[], &layers()))]);
    home.gets("oci:layout:v1").await;
    home.refuses("./layout", "several images").await;
    home.refuses("oci:layout:v2", "no image of that name").await;
    home.refuses("oci:layout:arm", "built for linux/arm64").await;
}

#[tokio::test]
async fn the_output_of_an_older_docker_save_is_checked_too() {
    let (home, image, [a, b, c]) = (Home::new(), sample(), layers().try_into().unwrap());
    let config = image.manifest["config"]["digest"].as_str().unwrap();
    let name = format!("{}.json", &config["sha256:".len()..]);
    let list = json!([{"Config": name, "RepoTags": ["app:1"], "Layers": ["a/layer.tar", "b/layer.tar", "c/layer.tar"]}]);
    let saved = |first: &[u8]| {
        let tar = Tar::new().file("./manifest.json", list.to_string()).file(&name, &image.blobs[config]);
        let tar = tar.file("a/layer.tar", first).file("b/layer.tar", &b);
        tar.link("c/layer.tar", "../c.tar").file("c.tar", &c).finish()
    };
    home.write("saved.tar", saved(&a));
    home.gets("docker-archive:saved.tar:app:1").await;
    home.write("saved.tar", saved(&b));
    home.refuses("saved.tar", "layer 1 of 3: it is corrupt").await;
}

#[tokio::test]
async fn a_change_to_any_part_is_refused() {
    let (home, mut rng) = (Home::new(), fastrand::Rng::with_seed(5));
    let served = Arc::new(Mutex::new(indexed()));
    let image = served.clone();
    let registry = format!("{}/app", start(move |request| serve(&image.lock().unwrap(), request)).address);
    home.gets(&registry).await;
    home.refuses(&format!("{registry}:none"), "no such image or tag").await;

    let whole = indexed();
    for digest in whole.blobs.keys() {
        for round in 0..6 {
            let mut image = whole.clone();
            let blob = image.blobs.get_mut(digest).unwrap();
            let place = rng.usize(..blob.len());
            match round % 3 {
                0 => blob[place] ^= 1 << rng.u8(..8),
                1 => blob.truncate(place),
                _ => blob.push(b' '),
            }
            home.write_layout(&[("latest", &image)]);
            *served.lock().unwrap() = image;
            home.refuses(&registry, "corrupt").await;
            home.refuses("./layout", "corrupt").await;
        }
    }

    let mut swapped = sample();
    let pinned = digest(swapped.manifest.to_string().as_bytes());
    swapped.manifest["layers"].as_array_mut().unwrap().swap(0, 1);
    swapped.blobs.insert(pinned.clone(), swapped.manifest.to_string().into());
    *served.lock().unwrap() = swapped;
    home.refuses(&registry, "corrupt").await;
    home.refuses(&format!("{registry}@{pinned}"), "its manifest: it is corrupt").await;
    served.lock().unwrap().manifest = " ".repeat(5 << 20).into();
    home.refuses(&registry, "more than").await;
}

#[tokio::test]
async fn a_login_goes_only_to_the_token_service_and_its_token_only_to_the_registry() {
    let pair = BASE64_STANDARD.encode(format!("me:{PASSWORD}"));
    let basic = format!("Basic {pair}");
    let tokens = start(move |request| {
        let is_refresh = String::from_utf8_lossy(request.body()).contains("refresh_token=refresh-1");
        match (authorization(request) == basic, is_refresh) {
            (true, _) => reply(200, &[], r#"{"token": "short-lived"}"#),
            (_, true) => reply(200, &[], r#"{"access_token": "short-lived"}"#),
            _ => reply(401, &[], PASSWORD),
        }
    });
    let (image, stored) = (sample(), sample());
    let storage = start(move |request| serve(&stored, request));
    let challenge = format!(r#"Bearer realm="http://{}/token",service="a, b""#, tokens.address);
    let elsewhere = storage.address;
    let registry = start(move |request| match request.uri().path() {
        _ if authorization(request) != "Bearer short-lived" => {
            reply(401, &[("www-authenticate", &challenge)], "")
        }
        path if path.contains("/blobs/") => {
            reply(307, &[("location", &format!("http://{elsewhere}{path}"))], "")
        }
        _ => serve(&image, request),
    });
    let (name, source) = (registry.address.to_string(), format!("{}/team/app", registry.address));

    let helper = format!(
        r#"#!/bin/sh
        read -r server; [ "$1 $server" = 'get {name}' ] && echo '{{"Username": "me", "Secret": "{PASSWORD}"}}'"#
    );
    let (docker, podman) = (".docker/config.json", ".config/containers/auth.json");
    let auths = |key: &str, entry: Value| json!({"auths": BTreeMap::from([(key, entry)])});
    let logins = [
        (docker, auths(&name, json!({"auth": pair})), ""),
        (docker, auths(&format!("https://{name}/v2/"), json!({"identitytoken": "refresh-1"})), ""),
        (docker, auths(&name, json!({"registrytoken": "short-lived"})), ""),
        (docker, json!({"credsStore": "ring"}), ""),
        (docker, json!({"credsStore": "absent", "credHelpers": {&name: "ring"}}), ""),
        (podman, auths(&format!("{name}/team"), json!({"auth": pair})), ""),
        (podman, auths(&format!("{name}/tea"), json!({"auth": pair})), "you have none"),
        (docker, auths("127.0.0.1", json!({"auth": pair})), "you have none"),
        (docker, json!({"credsStore": "absent"}), "you have none"),
        (docker, auths(&name, json!({"username": "you", "password": PASSWORD})), "refused the login from"),
    ];
    for (file, config, refusal) in logins {
        let home = Home::new();
        home.write("bin/docker-credential-ring", &helper);
        home.write(file, format!("\u{feff}{config}\r\n"));
        if refusal.is_empty() { home.gets(&source).await } else { home.refuses(&source, refusal).await }
    }
    assert_eq!(tokens.lines()[0], "GET /token?scope=repository%3Ateam%2Fapp%3Apull&service=a%2C+b");
    assert!(!registry.everything().contains(&pair) && !storage.everything().contains("authorization"));
}

#[tokio::test]
async fn a_registry_cannot_send_the_host_to_another_scheme_or_to_a_layers_own_url() {
    let home = Home::new();
    let other = start(|_| reply(200, &[], ""));
    let (mut image, address) = (sample(), other.address);
    image.blobs.remove(&image.layer_digest(0));
    image.manifest["layers"][0]["urls"] = json!([format!("http://{address}/layer")]);
    let registry = start(move |request| match request.uri().path().split('/').nth(2).unwrap() {
        "file" => reply(302, &[("location", "file:///dev/null")], ""),
        "circle" => reply(302, &[("location", "latest")], ""),
        _ => serve(&image, request),
    });
    for (name, words) in [("foreign", "answered 404"), ("file", "not HTTPS"), ("circle", "without end")] {
        home.refuses(&format!("{}/{name}", registry.address), words).await;
    }
    assert_eq!(other.everything(), "");
}
