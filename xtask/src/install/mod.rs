//! `cargo xtask install-check`: uses Himada in each way that the manual describes, from outside the checkout.
//!
//! The projects have no lock file, so they get the dependencies that a new user would.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::LIBRARIES;

/// What a user of `himada-burn` should not have to build.
const UNWANTED: [&str; 4] = ["burn-flex", "burn-ndarray", "clap", "indicatif"];

/// What `command` prints. Its errors and progress go to the terminal.
fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

struct Check {
    repository: PathBuf,
    scratch: PathBuf,
    /// One for all builds, which share most of their dependencies.
    target: PathBuf,
}

pub fn run() -> Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask has no parent")?.to_owned();
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or(repository.join("target"), PathBuf::from);
    let scratch = tempfile::tempdir()?;
    let check = Check { repository, scratch: scratch.path().into(), target: std::path::absolute(target)? };

    let commit = output(Command::new("git").current_dir(&check.repository).args(["rev-parse", "HEAD"]))?;
    let (url, commit) = (format!("file://{}", check.repository.display()), commit.trim());
    let git = format!("{{ git = '{url}', rev = '{commit}' }}");
    check.on_0_21("from-git", &format!("himada-burn = {git}"))?;
    check.on_0_22(&git)?;
    check.on_0_21("from-packages", &check.packages()?)?;
    check.command_line(&url, commit)?;
    println!("All ways of installing {commit} work.");
    Ok(())
}

impl Check {
    fn cargo(&self, folder: &Path) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", &self.target).env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
    }

    /// Makes a project of `program` and runs it. Returns the `name vVERSION` of each package under `root`.
    fn train(&self, name: &str, dependencies: &str, program: &str, root: &str) -> Result<Vec<String>> {
        let project = self.scratch.join(name);
        std::fs::create_dir_all(project.join("src"))?;
        std::fs::write(project.join("src/main.rs"), program)?;
        let manifest = format!("[package]\nname = '{name}'\nedition = '2024'\n\n[dependencies]\n{dependencies}\n");
        std::fs::write(project.join("Cargo.toml"), manifest)?;

        let printed = output(self.cargo(&project).arg("run"))?;
        print!("{name}: {printed}");
        ensure!(printed.contains("HimadaDevice"), "{name} did not run on Himada");
        ensure!(printed.contains("y = 3.000 x + 1.000"), "{name} did not learn its line");
        let tree = output(self.cargo(&project).args(["tree", "--prefix=none", "--package", root]))?;
        Ok(tree.lines().map(str::to_owned).collect())
    }

    fn on_0_21(&self, name: &str, himada: &str) -> Result<()> {
        let dependencies = format!("burn = {{ version = '0.21', features = ['autodiff'] }}\n{himada}");
        for package in self.train(name, &dependencies, include_str!("burn-0.21.rs"), "himada-burn")? {
            let is_unwanted = UNWANTED.iter().any(|name| package.starts_with(&format!("{name} ")));
            ensure!(!is_unwanted && !is_of_burn(&package, "0.22"), "himada-burn depends on {package}");
        }
        Ok(())
    }

    fn on_0_22(&self, git: &str) -> Result<()> {
        let dependencies =
            format!("burn = {{ version = '0.22.1', features = ['flex'] }}\n\n[patch.crates-io]\nburn-flex = {git}");
        for package in self.train("patched", &dependencies, include_str!("burn-0.22.rs"), "patched")? {
            ensure!(!is_of_burn(&package, "0.21"), "a project on Burn 0.22 builds {package}");
        }
        Ok(())
    }

    /// Packages and unpacks the libraries. Returns the manifest lines that put them in the registry's place.
    fn packages(&self) -> Result<String> {
        let packages = LIBRARIES.iter().flat_map(|name| ["--package", name]);
        output(self.cargo(&self.repository).args(["package", "--no-verify", "--allow-dirty"]).args(packages))?;
        let version = env!("CARGO_PKG_VERSION");
        let mut lines = format!("himada-burn = '{version}'\n\n[patch.crates-io]\n");
        for name in LIBRARIES {
            let archive = self.target.join(format!("package/{name}-{version}.crate"));
            output(Command::new("tar").current_dir(&self.scratch).arg("-xzf").arg(archive))?;
            let folder = self.scratch.join(format!("{name}-{version}"));
            for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
                ensure!(folder.join(file).is_file(), "the package of {name} has no {file}");
            }
            lines += &format!("{name} = {{ path = '{}' }}\n", folder.display());
        }
        Ok(lines)
    }

    fn command_line(&self, url: &str, commit: &str) -> Result<()> {
        let source = ["--git", url, "--rev", commit, "himada-cli"];
        output(self.cargo(&self.scratch).args(["install", "--debug", "--root", "."]).args(source))?;
        print!("{}", output(Command::new(self.scratch.join("bin/himada")).arg("--version"))?);
        Ok(())
    }
}

fn is_of_burn(package: &str, release: &str) -> bool {
    package.starts_with("burn") && package.contains(&format!(" v{release}."))
}
