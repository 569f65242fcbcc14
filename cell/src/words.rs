/// Defines an enum whose variants are sent and stored as words, so that an older program reads a newer one as
/// `Unknown`.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Returns the variant's word, as it appears on the wire, on disk and on screen.
            pub fn as_str(self) -> &'static str {
                match self {
                    $($name::$variant => $word,)*
                }
            }

            /// Returns the variant with this word, or a message that lists the words.
            pub fn parse(word: &str) -> Result<$name, String> {
                let known = [$($name::$variant,)*].into_iter().filter(|it| *it != $name::Unknown);
                known.clone().find(|it| it.as_str() == word).ok_or_else(|| {
                    format!("{word:?} is none of {}", known.map($name::as_str).collect::<Vec<_>>().join(", "))
                })
            }

            /// Returns the variant with this word, or `Unknown`.
            pub fn named(word: &str) -> $name {
                match word {
                    $($word => $name::$variant,)*
                    _ => $name::Unknown,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
