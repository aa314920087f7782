//! Ways in which a message is altered on its way into a log or a paste.

pub const PREFIXES: [fn(usize) -> String; 10] = [
    |line| format!("2024-05-06T07:08:{:02}.{:07}Z ", line % 60, line * 7919),
    |_| " │ │ ".into(),
    |_| "> > ".into(),
    |_| "E   ".into(),
    |_| "kiln_1  | ".into(),
    |line| format!("May  6 07:08:{:02} studio launcher[88]: ", line % 60),
    |line| format!("#12 {}.{:03} ", 10 + line % 80, line * 37 % 1000),
    |line| format!("[2024/05/06 07:08:{:02}] [worker/3] ", line % 60),
    |_| "npm ERR! ".into(),
    |_| "~~ some tool of our own ~~> ".into(),
];

pub fn prefixed(text: &str, prefix: fn(usize) -> String) -> String {
    text.lines()
        .enumerate()
        .map(|(number, line)| format!("{}{line}\n", prefix(number)))
        .collect()
}

pub fn crlf(text: &str) -> String {
    text.replace('\n', "\r\n")
}

pub fn colored(text: &str) -> String {
    let text = text
        .replace("not loaded", "\x1b[01;31m\x1b[Knot loaded\x1b[m\x1b[K")
        .replace("/srv/kiln", "\x1b[35m/srv/kiln\x1b[0m");
    text.lines()
        .map(|line| format!("\x1b[38;5;9m{line}\x1b[0m\n"))
        .collect()
}

pub fn flattened(text: &str) -> String {
    text.replace('\n', " ")
}

pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A JSON record as Python's and Go's encoders write it, in pure ASCII.
pub fn json(text: &str) -> String {
    let record = serde_json::json!({"level": "error", "msg": text, "time": 1714979289}).to_string();
    let escape = |c: char| {
        if c.is_ascii() && !"<>".contains(c) {
            c.to_string()
        } else {
            format!("\\u{:04x}", c as u32)
        }
    };
    record.chars().map(escape).collect::<String>() + "\n"
}

pub fn json_lines(text: &str) -> String {
    text.split_inclusive('\n').map(json).collect()
}

pub fn repr(text: &str) -> String {
    format!(
        "CalledProcessError(134, stderr=b'{}')\n",
        text.trim_end().as_bytes().escape_ascii()
    )
}

pub fn xml(text: &str) -> String {
    let escaped = text
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&apos;");
    format!(
        "<failure message=\"{}\"/>\n",
        escaped.trim_end().replace('\n', "&#10;")
    )
}

pub fn wrapped(text: &str, width: usize) -> String {
    let rows = |line: &str| {
        line.chars()
            .collect::<Vec<_>>()
            .chunks(width)
            .map(String::from_iter)
            .collect::<Vec<_>>()
    };
    text.lines()
        .map(|line| rows(line).join("\n") + "\n")
        .collect()
}

pub fn word_wrapped(text: &str, width: usize) -> String {
    let mut rows: Vec<String> = Vec::new();
    for line in text.lines() {
        for (index, word) in line.split(' ').enumerate() {
            match rows.last_mut() {
                Some(row)
                    if index > 0 && (row.len() + word.len() < width || row.trim().is_empty()) =>
                {
                    *row += &format!(" {word}")
                }
                _ => rows.push(word.into()),
            }
        }
    }
    rows.join("\n")
}
