//! The resource rules in a bundle's seal (`CodeResources`), which say how each path is signed.
//!
//! A rule is a regular expression with a weight and flags. Of the rules that match a path, the one
//! with the highest weight applies.

use std::sync::LazyLock;

use plist::{Dictionary, Value};
use regex::bytes::{RegexSet, RegexSetBuilder};

use super::damaged;
use crate::model::{ObsoleteSeal, Unreadable};

/// A limit for crafted files. codesign writes thirteen rules.
const MAX_RULES: usize = 256;
const MAX_PATTERN_SIZE: usize = 1024;

const EVERY_PATH: &str = "^.*";

/// The directories of a macOS bundle in which codesign expects nested code.
const CODE_DIRS: &str = "^(Frameworks|SharedFrameworks|PlugIns|Plug-ins|XPCServices|Helpers|MacOS|\
                            Library/(Automator|Spotlight|LoginItems))/";

pub struct ResourceRules {
    patterns: RegexSet,
    /// One for each pattern.
    rules: Vec<ResourceRule>,
    /// Whether the rules include the catch-all rule, [`EVERY_PATH`].
    covers_all: bool,
}

#[derive(Clone, Copy)]
pub struct ResourceRule {
    weight: f64,
    /// The file is not sealed.
    pub is_omitted: bool,
    /// The file may be removed, as unwanted localizations are.
    pub is_optional: bool,
    /// The file is nested code, which has its own signature.
    pub is_nested_code: bool,
}

/// Where a bundle keeps its resources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResourceLayout {
    /// In `Resources`, as on macOS.
    ResourcesDir,
    /// Beside its executable, as on iOS. Nested code is then sealed as plain files.
    Flat,
}

impl ResourceRules {
    pub(super) fn read(listed: &Dictionary) -> Result<Self, Unreadable> {
        if listed.len() > MAX_RULES || listed.keys().any(|key| key.len() > MAX_PATTERN_SIZE) {
            return Err(damaged("its resource rules are too many or too long"));
        }
        let patterns = RegexSetBuilder::new(listed.keys())
            .unicode(false)
            .dot_matches_new_line(true)
            .build()
            .map_err(|_| damaged("one of its resource rules is not a valid regular expression"))?;
        let rules: Option<_> = listed.values().map(ResourceRule::read).collect();
        Ok(Self {
            patterns,
            rules: rules.ok_or_else(|| damaged("one of its resource rules is malformed"))?,
            covers_all: listed.get(EVERY_PATH) == Some(&Value::Boolean(true)),
        })
    }

    /// The default rules that codesign writes as `rules2`.
    pub fn standard(layout: ResourceLayout) -> &'static Self {
        fn compile(layout: ResourceLayout) -> ResourceRules {
            ResourceRules::read(&standard_plist(layout)).expect("they are well formed")
        }
        static WITH_RESOURCES: LazyLock<ResourceRules> =
            LazyLock::new(|| compile(ResourceLayout::ResourcesDir));
        static FLAT: LazyLock<ResourceRules> = LazyLock::new(|| compile(ResourceLayout::Flat));
        match layout {
            ResourceLayout::ResourcesDir => &WITH_RESOURCES,
            ResourceLayout::Flat => &FLAT,
        }
    }

    /// Why these rules are too weak for strict validation, as in
    /// `SecStaticCode::hasWeakResourceRules`. Only codesign's default patterns, compared as text,
    /// may omit files.
    pub(super) fn weakness(&self, layout: ResourceLayout) -> Option<ObsoleteSeal> {
        let allowed: Vec<_> = Self::standard(layout).omissions().collect();
        match self.omissions().find(|pattern| !allowed.contains(pattern)) {
            Some(pattern) => Some(ObsoleteSeal::Omits(pattern.into())),
            None if self.covers_all => None,
            None => Some(ObsoleteSeal::NoRuleForAll),
        }
    }

    fn omissions(&self) -> impl Iterator<Item = &str> {
        let rules = self.patterns.patterns().iter().zip(&self.rules);
        rules
            .filter(|(_, rule)| rule.is_omitted)
            .map(|(pattern, _)| pattern.as_str())
    }

    /// The default rules of the version 1 seal, which codesign still writes as `rules`.
    pub fn legacy(layout: ResourceLayout) -> Self {
        Self::read(&legacy_plist(layout)).expect("they are well formed")
    }

    /// The rule for `path`, which is relative to the sealed directory.
    pub fn find(&self, path: &[u8]) -> Option<ResourceRule> {
        let matching = self.patterns.matches(path).into_iter();
        matching
            .map(|index| self.rules[index])
            .max_by(|a, b| a.weight.total_cmp(&b.weight))
    }
}

impl ResourceRule {
    /// Whether codesign treats a directory under this rule as a nested bundle. It does so for any
    /// directory with a dot in its name, wherever nested code is expected.
    pub fn makes_bundle_of(&self, dir_name: &[u8]) -> bool {
        self.is_nested_code && dir_name.contains(&b'.')
    }

    /// Parses a rule: `true` to seal the file, `false` to omit it, or a dictionary such as
    /// `{optional: true, weight: 1000}`.
    fn read(value: &Value) -> Option<Self> {
        let no_fields = Dictionary::new();
        let fields = match value {
            Value::Boolean(_) => &no_fields,
            other => other.as_dictionary()?,
        };
        let is_set = |key| fields.get(key) == Some(&Value::Boolean(true));
        let weight = match fields.get("weight") {
            Some(Value::Real(weight)) => *weight,
            Some(Value::Integer(weight)) => weight.as_signed().map_or(1.0, |weight| weight as f64),
            _ => 1.0,
        };
        Some(Self {
            weight,
            is_omitted: is_set("omit") || *value == Value::Boolean(false),
            is_optional: is_set("optional"),
            is_nested_code: is_set("nested"),
        })
    }
}

fn weighted(weight: f64) -> Value {
    Dictionary::from_iter([("weight", weight)]).into()
}

fn flagged(flag: &str, weight: f64) -> Value {
    Dictionary::from_iter([(flag, Value::from(true)), ("weight", weight.into())]).into()
}

/// Adds the rules for localizations. Each is optional except `Base.lproj`, the fallback.
fn with_languages(mut rules: Dictionary, layout: ResourceLayout) -> Dictionary {
    let dir = match layout {
        ResourceLayout::ResourcesDir => "Resources/",
        ResourceLayout::Flat => "",
    };
    for (pattern, rule) in [
        (r".*\.lproj/", flagged("optional", 1000.0)),
        (r"Base\.lproj/", weighted(1010.0)),
        (r".*\.lproj/locversion.plist$", flagged("omit", 1100.0)),
    ] {
        rules.insert(format!("^{dir}{pattern}"), rule);
    }
    rules.sort_keys();
    rules
}

/// The patterns and weights that codesign writes as `rules2`.
pub(super) fn standard_plist(layout: ResourceLayout) -> Dictionary {
    let mut rules = vec![
        (EVERY_PATH, Value::Boolean(true)),
        (r".*\.dSYM($|/)", weighted(11.0)),
        (r"^(.*/)?\.DS_Store$", flagged("omit", 2000.0)),
        (r"^Info\.plist$", flagged("omit", 20.0)),
        ("^PkgInfo$", flagged("omit", 20.0)),
        (r"^version\.plist$", weighted(20.0)),
        (r"^embedded\.provisionprofile$", weighted(20.0)),
    ];
    if layout == ResourceLayout::ResourcesDir {
        rules.extend([
            ("^Resources/", weighted(20.0)),
            ("^[^/]+$", flagged("nested", 10.0)),
            (CODE_DIRS, flagged("nested", 10.0)),
        ]);
    }
    with_languages(Dictionary::from_iter(rules), layout)
}

/// The patterns that codesign writes as `rules`, for the version 1 seal.
pub(super) fn legacy_plist(layout: ResourceLayout) -> Dictionary {
    let resources = match layout {
        ResourceLayout::ResourcesDir => "^Resources/",
        ResourceLayout::Flat => EVERY_PATH,
    };
    let rules = [resources, "^version.plist$"].map(|pattern| (pattern, true));
    with_languages(Dictionary::from_iter(rules), layout)
}
