//! Reads a list of strings that is written as JSON or as a Python literal, without evaluating anything.

use std::str::Chars;

pub fn strings(text: &str) -> Option<Vec<String>> {
    if let Ok(list) = serde_json::from_str(text) {
        return Some(list);
    }
    let mut rest = text.trim().strip_prefix('[')?.strip_suffix(']')?.trim();
    let mut list = Vec::new();
    while !rest.is_empty() {
        let mut characters = rest.chars();
        list.push(string(&mut characters)?);
        rest = characters.as_str().trim_start();
        if !rest.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
    }
    Some(list)
}

fn string(characters: &mut Chars) -> Option<String> {
    let quote = characters.next().filter(|first| matches!(first, '\'' | '"'))?;
    let mut text = String::new();
    loop {
        match characters.next()? {
            end if end == quote => return Some(text),
            '\\' => match characters.next()? {
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                'x' => text.push(code_point(characters, 2)?),
                'u' => text.push(code_point(characters, 4)?),
                'U' => text.push(code_point(characters, 8)?),
                plain @ ('\\' | '\'' | '"') => text.push(plain),
                // Python keeps the backslash of an escape that it does not know.
                other => text.extend(['\\', other]),
            },
            plain => text.push(plain),
        }
    }
}

fn code_point(characters: &mut Chars, digits: usize) -> Option<char> {
    char::from_u32((0..digits).try_fold(0, |code, _| Some(code * 16 + characters.next()?.to_digit(16)?))?)
}
