//! Which of a credential's values are secrets. The rest are settings, such as `accept`, that good answers repeat.

const SECRET_NAMES: [&str; 11] =
    ["auth", "key", "token", "secret", "pass", "pwd", "sig", "cookie", "session", "credential", "appid"];
const SETTING_WORDS: &str = "accept agent content origin referer prefer version v format output type unit units lang \
    language locale region country currency timezone tz";

/// For a value that the file does not mark either way. Where the name does not tell, what comes from the environment
/// is a secret, and so is whatever does not read as words, a date or a version.
pub fn is_secret(name: &str, value: &str, is_from_environment: bool) -> bool {
    let name = name.to_ascii_lowercase();
    if SECRET_NAMES.iter().any(|part| name.contains(part)) {
        return true;
    }
    let is_setting = name.split(['-', '_']).any(|word| SETTING_WORDS.split(' ').any(|setting| setting == word));
    !is_setting && (is_from_environment || !value.split([' ', '-', '_', '.', '/', ',', ':']).all(is_ordinary))
}

fn is_ordinary(word: &str) -> bool {
    let is_word = word.len() <= 12 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_capitalised_at_most = word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase()) || word.len() <= 3;
    is_word && is_capitalised_at_most
        || word.len() <= 4 && word.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_told_from_secrets() {
        for (name, value, is_from_environment, expected) in [
            ("accept", "application/json", false, false),
            ("X-GitHub-Api-Version", "2022-11-28", true, false),
            ("user-agent", "shop/1.2 (a1b2c3d4)", false, false),
            ("units", "imperial", false, false),
            ("x-tenant", "acme-corporation", false, false),
            ("since", "2022-11-28", false, false),
            ("x-tenant", "acme-corporation", true, true),
            ("key", "simple", false, true),
            ("x-version-token", "2022-11-28", false, true),
            ("k", "a1b2c3", false, true),
            ("x-access", "qWeRtYuIoP", false, true),
            ("x-access", "correcthorsebattery", false, true),
        ] {
            assert_eq!(is_secret(name, value, is_from_environment), expected, "{name}: {value}");
        }
    }
}
