//! Fetches a model from Hugging Face's hub, under the `HF_*` variables of its own clients.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The folder with the files of `model`, which is such a folder or a name on the hub.
pub fn folder(model: &str) -> Result<PathBuf> {
    let missing = |folder: &Path| FILES.into_iter().find(|file| !folder.join(file).is_file());
    if Path::new(model).is_dir() {
        return match missing(model.as_ref()) {
            Some(file) => anyhow::bail!("the folder {model} has no {file}"),
            None => Ok(model.into()),
        };
    }
    let is_word = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains('\\');
    ensure!(
        model.split('/').count() <= 2 && model.split('/').all(is_word),
        "{model} is neither a folder nor a name on the hub"
    );

    let path = |name| variable(name).map(PathBuf::from);
    let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
    let (home, name) = (home.context("set HF_HOME to a folder")?, model.replace('/', "--"));

    // The hub's own cache is only read. Downloads go where it lets other programs keep files.
    let cached = path("HF_HUB_CACHE").unwrap_or(home.join("hub")).join(format!("models--{name}"));
    let commit = fs::read_to_string(cached.join("refs/main")).unwrap_or_default();
    let snapshot = cached.join("snapshots").join(commit.trim());
    if missing(&snapshot).is_none() {
        return Ok(snapshot);
    }
    let folder = path("HF_ASSETS_CACHE").unwrap_or(home.join("assets")).join("traxis").join(name);
    while let Some(file) = missing(&folder) {
        download(model, file, &folder).context(format!("cannot download {file} of {model}"))?;
    }
    Ok(folder)
}

fn download(model: &str, file: &str, folder: &Path) -> Result<()> {
    let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_uppercase();
    ensure!(!["1", "ON", "YES", "TRUE"].contains(&offline.as_str()), "HF_HUB_OFFLINE is set");
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls_graviola::default_provider()));
    let agent = ureq::Agent::config_builder().tls_config(tls.build()).build().new_agent();
    let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let mut request =
        agent.get(format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/')));
    if let Some(token) = variable("HF_TOKEN") {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let body = request.call()?.into_body();

    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?);
    bar.set_message(file.to_string());
    // A download that is cut short never has the file's name.
    fs::create_dir_all(folder)?;
    let partial = folder.join(format!("{file}.{}.partial", std::process::id()));
    let copied = io::copy(&mut bar.wrap_read(body.into_reader()), &mut File::create(&partial)?);
    bar.finish_and_clear();
    copied.and_then(|_| fs::rename(&partial, folder.join(file))).or_else(|error| {
        fs::remove_file(&partial)?;
        Err(error.into())
    })
}
