//! Parsing takes ten times as long as reading, so a file that is read page by page is parsed once.

use std::cell::LazyCell;
use std::sync::{Arc, Mutex, PoisonError};

use super::symbols::Source;
use crate::syntax::Symbol;

/// A file's definitions, found when they are first asked for.
pub type LazySymbols = LazyCell<Arc<[Symbol]>, Box<dyn FnOnce() -> Arc<[Symbol]>>>;

#[derive(Clone, Default)]
pub struct LastOutline(Arc<Mutex<Option<Parsed>>>);

struct Parsed {
    source: Source,
    symbols: Arc<[Symbol]>,
}

impl LastOutline {
    pub fn symbols_of(&self, source: Source) -> LazySymbols {
        let last = self.clone();
        LazyCell::new(Box::new(move || last.recall(&source).unwrap_or_else(|| last.parse(source))))
    }

    fn recall(&self, source: &Source) -> Option<Arc<[Symbol]>> {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.as_ref()
            .filter(|last| last.source.language.name == source.language.name && last.source.text == source.text)
            .map(|last| last.symbols.clone())
    }

    fn parse(&self, source: Source) -> Arc<[Symbol]> {
        let outline = source.language.outline(&source.text);
        let symbols: Arc<[Symbol]> = outline.map(|outline| outline.symbols).unwrap_or_default().into();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Parsed { source, symbols: symbols.clone() });
        symbols
    }
}
