//! Values that are written alike in a flag and in a file.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;

/// Every unit is a power of 1024, as people expect of memory.
pub fn size(text: &str) -> Result<ByteSize, String> {
    let text = text.trim();
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "m" | "mb" | "mi" | "mib" => Some(20),
        "g" | "gb" | "gi" | "gib" => Some(30),
        "t" | "tb" | "ti" | "tib" => Some(40),
        _ => None,
    };
    match (text[..text.len() - unit.len()].parse::<f64>(), shift) {
        (Ok(number), Some(shift)) => Ok(whole_mebibytes(ByteSize((number * (1u64 << shift) as f64) as u64))),
        _ => Err("write a size with its unit, such as 512M or 4G".into()),
    }
}

pub fn whole_mebibytes(size: ByteSize) -> ByteSize {
    ByteSize::mib(size.0 >> 20)
}

/// The size as a flag would take it.
pub fn show_size(size: ByteSize) -> String {
    match size.0 >> 20 {
        mebibytes if mebibytes % 1024 == 0 => format!("{}G", mebibytes / 1024),
        mebibytes => format!("{mebibytes}M"),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // The library takes a capital M for months.
    match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err("write a time above zero with its unit, such as 90s, 30m or 2h".into()),
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("write a whole number above zero".into())
}

pub fn attempts(text: &str) -> Result<u32, String> {
    count(text).ok().filter(|&count| count <= 100).ok_or("write a whole number from 1 to 100".into())
}

pub fn retries(text: &str) -> Result<u32, String> {
    text.trim().parse().ok().filter(|&count| count <= 20).ok_or("write a whole number from 0 to 20".into())
}

pub fn glob(text: &str) -> Result<String, String> {
    let is_inside = !text.split('/').any(|name| name == "..");
    if is_inside
        && !text.trim_matches(['/', '.', ' ']).is_empty()
        && !text.contains('\0')
        && !text.starts_with('!')
    {
        return Ok(text.into());
    }
    Err("write a pattern for files in the repository, such as 'tests/' or '*_test.go'".into())
}

/// A path that is written in `subfolder`, from the top of the checkout.
pub fn below_top(subfolder: &Path, path: &Path) -> Result<PathBuf, String> {
    let mut resolved = subfolder.to_owned();
    let is_inside = path.components().all(|part| match part {
        Component::Normal(name) => {
            resolved.push(name);
            true
        }
        Component::ParentDir => resolved.pop(),
        part => part == Component::CurDir,
    });
    let is_below = is_inside && resolved != Path::new("");
    is_below.then_some(resolved).ok_or("name a file or folder inside the repository, such as: .env".into())
}

pub fn port(text: &str) -> Result<u16, String> {
    match text.trim().parse() {
        Ok(yolo_protocol::layout::GATEWAY_PORT) => {
            Err("that port leads to the model in the VM; use another".into())
        }
        Ok(port @ 1..) => Ok(port),
        _ => Err("write a port from 1 to 65535".into()),
    }
}

pub fn web_address(text: &str) -> Result<url::Url, String> {
    let url = text.parse::<url::Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write a URL that starts with http:// or https://".into())
}

pub fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    check_variable(name, value)?;
    Ok((name.into(), value.into()))
}

pub fn check_variable(name: &str, value: &str) -> Result<(), String> {
    if name.is_empty() || name.contains(|character: char| character == '=' || character.is_whitespace()) {
        return Err(format!("`{name}` is not the name of a variable"));
    }
    if name.contains('\0') || value.contains('\0') {
        return Err(format!("the variable `{name}` holds a NUL character"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(size("1.5 GiB"), Ok(ByteSize::mib(1536)));
        assert_eq!(size("512m"), Ok(ByteSize::mib(512)));
        for bad in ["", "4", "G", "-1G", "1.2.3G", "4 gigs", "1,5G"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_shown_size_reads_back() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..1000 {
            let original = ByteSize::mib(rng.u64(1..64) << rng.u32(..16));
            assert_eq!(size(&show_size(original)), Ok(original));
        }
    }

    #[test]
    fn times_need_a_unit() {
        assert_eq!(duration("30M"), Ok(Duration::from_secs(1800)));
        assert_eq!(duration("1h 30s"), Ok(Duration::from_secs(3630)));
        for bad in ["", "30", "0s", "-5m", "soon"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_value_may_hold_equals_signs() {
        assert_eq!(variable("A=b=c"), Ok(("A".into(), "b=c".into())));
        assert!(variable("A").is_err() && variable("=b").is_err());
    }
}
