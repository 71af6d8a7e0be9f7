//! Fetching the control plane's programs from conda-forge.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    path::Path,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use ruzstd::decoding::StreamingDecoder;
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use crate::scratch::Scratch;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const PACKAGES: [Package; 3] = [
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
];

/// The URL of the conda channel from which the control plane is downloaded: `TRUEUP_CHANNEL`, which may
/// name a mirror, or else with the feature `conda-forge`, conda-forge's own.
pub fn channel() -> Option<String> {
    let named = std::env::var("TRUEUP_CHANNEL").ok().filter(|url| !url.is_empty());
    #[cfg(feature = "conda-forge")]
    let named = named.or_else(|| {
        let config = rattler_conda_types::ChannelConfig::default_with_root_dir(Default::default());
        Some(rattler_conda_types::Channel::from_name("conda-forge", &config).base_url.to_string())
    });
    named
}

/// Fills `dir`, which appears whole or not at all. Of several callers at once, one downloads and the
/// others wait for it.
pub(crate) fn install(dir: &Path) -> Result<()> {
    let cache = dir.parent().ok_or("the cache folder has no parent")?;
    let turn = fs::create_dir_all(cache)
        .and_then(|()| File::create(cache.join("download.lock")))
        .map_err(|error| format!("{}: {error}", cache.display()))?;
    turn.lock()?;
    if dir.is_dir() {
        return Ok(());
    }

    let scratch = Scratch::inside(cache)?;
    let staging = scratch.unique("programs");
    fs::create_dir(&staging)?;
    let channel = channel().ok_or("TRUEUP_CHANNEL doesn't say where conda-forge is")?;
    for package in &PACKAGES {
        let url = format!("{}/linux-64/{}", channel.trim_end_matches('/'), package.file);
        let mut archive = tempfile::tempfile_in(scratch.path())?;
        package.fetch(&url, &mut archive).map_err(|error| format!("{url}: {error}"))?;
        archive.rewind()?;
        package.unpack(archive, &staging).map_err(|error| format!("{}: {error}", package.file))?;
    }
    Ok(fs::rename(staging, dir)?)
}

impl Package {
    fn fetch(&self, url: &str, archive: &mut File) -> Result<()> {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crate::plane::credentials::crypto());
        let agent = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_global(Some(Duration::from_secs(30 * 60)))
            .build()
            .new_agent();
        let body = agent.get(url).call()?.into_body();

        let style =
            ProgressStyle::with_template("Downloading {msg} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::new(body.content_length().unwrap_or(0))
            .with_style(style)
            .with_message(self.file);
        if bar.is_hidden() {
            eprintln!("Downloading {}", self.file);
        }
        self.copy_verified(bar.wrap_read(body.into_reader()), archive)
    }

    fn copy_verified(&self, mut from: impl Read, mut to: impl Write) -> Result<()> {
        let mut digest = Sha256::new();
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = from.read(&mut buffer)? {
            digest.update(&buffer[..read]);
            to.write_all(&buffer[..read])?;
        }
        let found: String = digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        if found == self.sha256 {
            Ok(())
        } else {
            Err(format!("its sha256 is {found}, not {}", self.sha256).into())
        }
    }

    /// A `.conda` file is a zip, whose member `pkg-*.tar.zst` holds the files.
    fn unpack(&self, archive: File, dir: &Path) -> Result<()> {
        let Some(stem) = self.file.strip_suffix(".conda") else {
            return Ok(
                self.extract(bzip2::bufread::MultiBzDecoder::new(BufReader::new(archive)), dir)?
            );
        };
        let mut zip = zip::ZipArchive::new(archive)?;
        Ok(self
            .extract(StreamingDecoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?, dir)?)
    }

    fn extract(&self, tar: impl Read, dir: &Path) -> io::Result<()> {
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(program) =
                self.programs.iter().find(|program| path == Path::new("bin").join(program))
            {
                entry.unpack(dir.join(program))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_with_another_digest_is_refused() {
        let error = PACKAGES[0].copy_verified(&b"not etcd"[..], io::sink()).unwrap_err();
        assert!(error.to_string().ends_with(&format!("not {}", PACKAGES[0].sha256)), "{error}");
    }
}
