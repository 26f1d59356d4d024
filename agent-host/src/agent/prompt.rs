//! The system prompt, with the repository's own instructions.

use std::path::Path;

use shared_schema::clip;

use crate::workspace::Recipe;

const SYSTEM_PROMPT: &str = include_str!("system_prompt.md");
const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
/// As much as Codex takes.
const MAX_INSTRUCTION_BYTES: usize = 32 << 10;

/// Takes one file from each folder, from the top down to the scope. The second value is a warning.
pub async fn system_prompt(recipe: &Recipe) -> (String, Option<String>) {
    let mut folders: Vec<&Path> = Path::new(&recipe.scope).ancestors().collect();
    folders.reverse();
    let mut instructions = String::new();
    for folder in folders {
        let names = list(recipe, folder).await;
        let found =
            INSTRUCTION_FILES.iter().filter_map(|wanted| names.iter().find(|name| name.eq_ignore_ascii_case(wanted)));
        for path in found.map(|name| folder.join(name)) {
            if let Some(text) = read(recipe, &path).await.filter(|text| !text.trim().is_empty()) {
                instructions += &format!(
                    "\nThe repository's {} follows. The task outranks it.\n\n{}\n",
                    path.display(),
                    text.trim()
                );
                break;
            }
        }
    }
    let warning = format!(
        "The repository's instructions are over {} KiB; the model gets only that much.",
        MAX_INSTRUCTION_BYTES >> 10
    );
    (
        format!("{SYSTEM_PROMPT}{}", clip(&instructions, MAX_INSTRUCTION_BYTES)),
        (instructions.len() > MAX_INSTRUCTION_BYTES).then_some(warning),
    )
}

async fn list(recipe: &Recipe, folder: &Path) -> Vec<String> {
    if let Some(source) = &recipe.source {
        return source.repo.list(&source.base, &folder.to_string_lossy()).await;
    }
    let entries = std::fs::read_dir(recipe.spec.checkout.join(folder)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// A link that leaves the repository is not followed.
async fn read(recipe: &Recipe, path: &Path) -> Option<String> {
    if let Some(source) = &recipe.source {
        return source.repo.file(&source.base, path.to_str()?).await;
    }
    let checkout = &recipe.spec.checkout;
    let path = checkout.join(path).canonicalize().ok().filter(|path| path.starts_with(checkout) && path.is_file())?;
    Some(crate::text::decode(&std::fs::read(path).ok()?))
}
