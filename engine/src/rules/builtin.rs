//! Names that are not source wherever they are.

use crate::churn::Category;

/// A `target` beside one of these is a build directory.
pub(crate) const BUILD_MANIFESTS: [&[u8]; 3] = [b"Cargo.toml", b"pom.xml", b"build.sbt"];

/// Returns whether `name` is where a version control system keeps its own files.
pub(super) fn is_version_control(name: &[u8]) -> bool {
    matches!(name, b".git" | b".hg" | b".jj" | b".svn")
}

/// Returns the category of a built-in directory name, and the rule as the manual writes it.
pub(super) fn directory(name: &[u8], builds_here: bool) -> Option<(Category, &'static str)> {
    const NAMES: [(Category, &str); 10] = [
        (Category::Dependencies, "node_modules/"),
        (Category::Dependencies, ".venv/"),
        (Category::Dependencies, "__pypackages__/"),
        (Category::Cache, ".cache/"),
        (Category::Cache, "__pycache__/"),
        (Category::Cache, ".pytest_cache/"),
        (Category::Cache, ".mypy_cache/"),
        (Category::Cache, ".ruff_cache/"),
        (Category::Cache, ".gradle/"),
        (Category::Control, ".wg/"),
    ];
    if builds_here && name == b"target" {
        return Some((Category::Build, "target/"));
    }
    NAMES.into_iter().find(|(_, rule)| rule.as_bytes().strip_suffix(b"/") == Some(name))
}

/// Returns the category of a built-in file name, and the rule as the manual writes it.
pub(super) fn file(name: &[u8]) -> Option<(Category, &'static str)> {
    let rule = match name {
        [.., b'~'] => "*~",
        [b'.', .., b'.', b's', b'w', b'a'..=b'p'] => ".*.sw[a-p]",
        [b'.', b'#', ..] => ".#*",
        _ => return None,
    };
    Some((Category::Temporary, rule))
}
