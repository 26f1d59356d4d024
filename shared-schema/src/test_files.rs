//! Tells test files from the code that they test.

const FOLDER_WORDS: [&str; 7] = ["test", "tests", "testing", "spec", "specs", "testdata", "e2e"];
const FILE_WORDS: [&str; 5] = ["test", "tests", "testdata", "conftest", "e2e"];
/// `Spec` ends the name of a test only in languages whose frameworks ask for that.
const NAME_ENDS: [&str; 7] = [".snap", "pytest.ini", "Spec.scala", "Spec.groovy", "Spec.kt", "Spec.hs", "Spec.swift"];

/// By the usual names of test files, test folders and test settings.
pub fn is_test(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let has_word = |text: &str, words: &[&str]| {
        text.split(['/', '_', '.', '-']).any(|word| words.iter().any(|known| known.eq_ignore_ascii_case(word)))
    };
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    has_word(folders, &FOLDER_WORDS)
        || has_word(name, &FILE_WORDS)
        || ["Test", "Tests", ".spec", "_spec", "-spec"].iter().any(|end| stem.ends_with(end))
        || NAME_ENDS.iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    #[test]
    fn test_files_are_known_by_their_names() {
        let tests = "tests/a.rs pkg/a_test.go src/a.spec.ts __tests__/a.js conftest.py src/ParserTest.java \
                     spec/helper.rb a.js.snap pytest.ini ParserSpec.scala test.js";
        for path in tests.split(' ') {
            assert!(super::is_test(path), "{path}");
        }
        let code = "src/latest.py contest/main.rs src/inspect.js openapi/spec.py src/snap.ts src/_pytest/main.py \
                    OpenApiSpec.java flask/testing.py";
        for path in code.split(' ') {
            assert!(!super::is_test(path), "{path}");
        }
    }
}
