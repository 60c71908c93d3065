//! Which of a credential's values are secrets. The rest are settings, such as `accept`, that good answers repeat.

const STANDARD: [&str; 7] = ["accept", "accept-language", "content-type", "user-agent", "origin", "referer", "prefer"];
/// As the end of a name, which says what its value is: `x-api-key` is a key, and `x-key-type` a type.
const SECRET_ENDINGS: &str =
    "key token secret password pass pwd sig signature auth authorization cookie session credential credentials appid";
const SETTING_WORDS: &str =
    "version v format output type unit units lang language locale region country currency timezone tz fields";

/// For a value that the file does not mark either way. Where the name does not tell, what comes from the environment
/// is a secret, and so is whatever does not read as words, a date or a version.
pub fn is_secret(name: &str, value: &str, is_from_environment: bool) -> bool {
    let name = name.to_ascii_lowercase();
    if STANDARD.contains(&name.as_str()) {
        return false;
    }
    let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
    let is_setting = SETTING_WORDS.split(' ').any(|word| word == last_word);
    SECRET_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
        || !is_ordinary(value)
        || is_from_environment && !is_setting
}

fn is_ordinary(value: &str) -> bool {
    let is_number =
        |word: &str| word.len() <= 4 && word.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit());
    let is_word = |word: &str| {
        let mut humps = word.split(|letter: char| letter.is_uppercase());
        let is_camel_case = humps.clone().all(|hump| hump.len() <= 12) && humps.nth(2).is_none();
        word.chars().all(char::is_alphabetic) && (is_camel_case || word.len() <= 3)
    };
    value.bytes().filter(u8::is_ascii_digit).count() <= 10
        && value.split(|letter: char| !letter.is_alphanumeric()).all(|word| is_word(word) || is_number(word))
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
            ("author", "Jane Austen", false, false),
            ("assignee", "octocat-bot", false, false),
            ("keywords", "javascript", false, false),
            ("x-auth-type", "standard", false, false),
            ("fields", "id,createdAt", false, false),
            ("x-tenant", "acme-corporation", true, true),
            ("x-origin-verify", "ordinary", true, true),
            ("x-agent-type", "9fK2xQ7mZp41LwT8", false, true),
            ("code", "1234-5678-9012-3456", false, true),
            ("apiKey", "simple", false, true),
            ("x-version-token", "2022-11-28", false, true),
            ("k", "a1b2c3", false, true),
            ("x-access", "qWeRtYuIoP", false, true),
            ("x-access", "correcthorsebattery", false, true),
        ] {
            assert_eq!(is_secret(name, value, is_from_environment), expected, "{name}: {value}");
        }
    }
}
