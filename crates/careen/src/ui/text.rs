//! Small helpers for text that people read.

/// Text from the cluster must not steer the terminal. Only line ends, tabs and colours get through.
pub(super) fn printable(text: &str) -> String {
    let mut safe_text = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let is_safe = match character {
            '\x1b' => console::colors_enabled() && is_colour_sequence(&text[at + 1..]),
            '\n' | '\t' => true,
            _ => !character.is_control(),
        };
        safe_text.push(if is_safe { character } else { ' ' });
    }
    safe_text
}

/// Whether the text after an escape character begins like `[1;31m`.
fn is_colour_sequence(after_escape: &str) -> bool {
    let Some(parameters) = after_escape.strip_prefix('[') else {
        return false;
    };
    let command = parameters.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
    command.starts_with('m')
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Breaks text at spaces only, so that names stay whole.
pub(super) fn wrapped(text: &str, first_indent: &str, indent: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let one_line = text.replace(['\n', '\t'], " ");
    textwrap::wrap(&one_line, options)
        .into_iter()
        .map(String::from)
        .collect()
}

pub(crate) fn passed_over(files: usize) -> Option<String> {
    (files > 0).then(|| {
        format!(
            "Passed over: {} with no Kubernetes objects.",
            counted(files, "file")
        )
    })
}

/// Such as "kubernetes-admin from alice@laptop".
pub(super) fn who(user: Option<&String>, host: &str) -> String {
    match user {
        Some(user) => format!("{user} from {host}"),
        None => host.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        assert_eq!(
            super::printable("a\x1b[2Jb\x1b]0;title\x07\rc\n"),
            "a [2Jb ]0;title  c\n"
        );
    }
}
