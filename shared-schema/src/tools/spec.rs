//! One table from which both the advertised schemas and the argument checks are made.
//!
//! Every word here is sent to a model on every turn, so a description says only what the name does not.

use serde_json::{Map, Value, json};

pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    pub read_only: bool,
    pub(super) params: &'static [Param],
}

pub(super) struct Param {
    pub name: &'static str,
    pub kind: Kind,
    pub need: Need,
    pub help: &'static str,
    /// Names that models bring from other tools.
    pub aliases: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    /// Text in which the empty string has a meaning of its own.
    Content,
    Number,
    Flag,
    Choice(&'static [&'static str]),
    List,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Required,
    Optional,
    /// Accepted, but left out of the schema.
    Unlisted,
}

use Kind::{Choice, Content, Flag, List, Number, Text};
use Need::{Optional, Required, Unlisted};

const fn param(name: &'static str, kind: Kind, need: Need, help: &'static str) -> Param {
    Param { name, kind, need, help, aliases: &[] }
}

impl Param {
    const fn or(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }
}

const PATH: Param = param("path", Text, Required, "").or(&["file_path", "filePath", "file", "filename"]);

pub static TOOLS: [ToolSpec; 6] = [
    ToolSpec {
        name: "read_file",
        description: "Read a file as numbered lines, list a folder, or get one definition by name.",
        read_only: true,
        params: &[
            PATH,
            param("start_line", Number, Optional, "From 1").or(&["offset"]),
            param("end_line", Number, Optional, "Included"),
            param("symbol", Text, Optional, "`name` or `Class.method`, in the file or under the folder"),
            param("column", Number, Optional, "Byte to start at, within a very long line"),
            param("limit", Number, Unlisted, ""),
        ],
    },
    ToolSpec {
        name: "edit_file",
        description: "Change or create a file with one of: old_string + new_string; insert_line + new_string; \
                      content. Keeps line endings and encoding. Returns the diff and any new syntax errors.",
        read_only: false,
        params: &[
            PATH,
            param("old_string", Content, Optional, "Must occur once; no line numbers").or(&[
                "old_str",
                "oldString",
                "old_text",
                "oldText",
            ]),
            param("new_string", Content, Optional, "").or(&["new_str", "newString", "new_text", "newText"]),
            param("replace_all", Flag, Optional, "").or(&["replaceAll"]),
            param("insert_line", Number, Optional, "Insert after this line; 0 is the top"),
            param("content", Content, Optional, "A whole new file").or(&["file_text"]),
            param("overwrite", Flag, Optional, "Let content replace an existing file"),
            param("preview", Flag, Optional, "Show the diff, write nothing").or(&["dry_run", "dryRun"]),
        ],
    },
    ToolSpec {
        name: "ripgrep",
        description: "Search file contents by regex, or list files when there is no pattern. Skips git-ignored files.",
        read_only: true,
        params: &[
            param("pattern", Text, Optional, "").or(&["query", "regex"]),
            Param { need: Optional, ..PATH },
            param("glob", Text, Optional, "`*.{c,h}`, `!tests/**`").or(&["include"]),
            param("type", Text, Optional, "`py`, `rust`"),
            param("ignore_case", Flag, Optional, "").or(&["-i", "case_insensitive"]),
            param("literal", Flag, Optional, "").or(&["fixed_strings", "-F"]),
            param("multiline", Flag, Optional, ""),
            param("context", Number, Optional, "Lines around each hit").or(&["-C"]),
            param("after", Number, Optional, "Lines after each hit").or(&["-A"]),
            param("mode", Choice(&["content", "files", "count"]), Optional, "").or(&["output_mode"]),
            param("offset", Number, Optional, "Results to skip, for paging"),
            param("before", Number, Unlisted, "").or(&["-B"]),
            param("limit", Number, Unlisted, "").or(&["head_limit", "max_results"]),
            // Line numbers are always shown.
            param("-n", Flag, Unlisted, ""),
        ],
    },
    ToolSpec {
        name: "tree_sitter_symbols",
        description: "Outline a source file (signatures, line ranges), or find where `name` is defined under a folder.",
        read_only: true,
        params: &[
            PATH,
            param("name", Text, Optional, "`name` or `Class.method`").or(&["symbol"]),
            param("kind", Text, Optional, "function, method, class, struct, ..."),
        ],
    },
    ToolSpec {
        name: "run_shell",
        description: "Run a command in a new shell, with no input. Returns the exit code and the output; long output \
                      is saved to a file. Background jobs keep running.",
        read_only: false,
        params: &[
            param("command", Text, Required, "").or(&["cmd"]),
            param("timeout_seconds", Number, Optional, "Default 120"),
            param("cwd", Text, Optional, "Default: the root").or(&["workdir"]),
            param("timeout", Number, Unlisted, ""),
            // A caption for people, which other shell tools require. It has no bearing on the command.
            param("description", Text, Unlisted, ""),
        ],
    },
    ToolSpec {
        name: "git",
        description: "Show status or the diff (new files too), commit all changes, or push the branch.",
        read_only: false,
        params: &[
            param("action", Choice(&["status", "diff", "commit", "push"]), Required, "").or(&["command"]),
            param("message", Text, Optional, "For commit"),
            param("paths", List, Optional, "Only these").or(&["path", "files"]),
            param("base", Text, Optional, "Diff against this revision; default HEAD"),
        ],
    },
];

impl ToolSpec {
    pub fn named(name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|tool| tool.name == name)
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(|param| param.need != Unlisted)
    }

    /// A flat schema with one plain type for each argument, the only form that every provider accepts.
    pub fn schema(&self) -> Map<String, Value> {
        let properties = self.listed().map(|param| {
            let mut schema = match param.kind {
                Text | Content => json!({ "type": "string" }),
                Number => json!({ "type": "integer" }),
                Flag => json!({ "type": "boolean" }),
                Choice(values) => json!({ "type": "string", "enum": values }),
                List => json!({ "type": "array", "items": { "type": "string" } }),
            };
            if !param.help.is_empty() {
                schema["description"] = param.help.into();
            }
            (param.name.to_owned(), schema)
        });
        let mut schema = Map::new();
        schema.insert("type".into(), "object".into());
        schema.insert("properties".into(), Value::Object(properties.collect()));
        let required: Vec<_> = self.listed().filter(|param| param.need == Required).map(|param| param.name).collect();
        if !required.is_empty() {
            schema.insert("required".into(), required.into());
        }
        schema
    }
}
