//! Reads einsum's subscripts, and checks them against the operands.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use traxis_primitives::{MAX_RANK, Type};

/// An index. The axes of `...` come first, numbered so that the last is always `MAX_RANK - 1`, and
/// the letters follow in the order of their codes. All are below 128.
pub(super) type Label = usize;

const _: () = assert!(MAX_RANK <= b'A' as usize);

/// The labels of every axis of the operands and of the result.
pub(super) struct Subscripts {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    /// The extent of each label. An operand's own may be 1 instead.
    pub extents: [usize; 128],
}

/// The subscripts of one array, each with its column in the text.
#[derive(Default)]
struct Term {
    column: usize,
    letters: Vec<(Label, usize)>,
    /// How many letters come before `...`, and its column.
    ellipsis: Option<(usize, usize)>,
}

impl Term {
    /// The label and column of each axis, if `...` stands for `count` of them.
    fn axes(&self, count: usize) -> Vec<(Label, usize)> {
        let mut axes = self.letters.clone();
        if let Some((place, column)) = self.ellipsis {
            axes.splice(place..place, (MAX_RANK - count..MAX_RANK).map(|label| (label, column)));
        }
        axes
    }
}

fn describe(label: Label) -> String {
    if label < MAX_RANK { "an axis of `...`".into() } else { format!("`{}`", label as u8 as char) }
}

struct Text<'a>(&'a str);

impl Text<'_> {
    /// An error that shows the text with a mark under `column`.
    fn fault(&self, column: usize, message: impl Display) -> Error {
        anyhow!("einsum: {message}\n  {}\n  {}^", self.0, " ".repeat(column))
    }

    /// The terms of the operands, and that of the result if there is an arrow.
    fn terms(&self) -> Result<(Vec<Term>, Option<Term>)> {
        let (mut inputs, mut term, mut has_arrow) = (Vec::new(), Term::default(), false);
        let mut chars = self.0.chars().enumerate();
        while let Some((column, char)) = chars.next() {
            let mut goes_on = |rest: &str| {
                rest.chars().all(|wanted| chars.next().is_some_and(|(_, next)| next == wanted))
            };
            match char {
                ' ' => {}
                'a'..='z' | 'A'..='Z' => term.letters.push((char as Label, column)),
                '.' if goes_on("..") => {
                    if term.ellipsis.replace((term.letters.len(), column)).is_some() {
                        return Err(self.fault(column, "an array may have only one `...`"));
                    }
                }
                ',' | '-' if has_arrow => {
                    return Err(
                        self.fault(column, "only the subscripts of one result may follow `->`")
                    );
                }
                ',' | '-' if char == ',' || goes_on(">") => {
                    has_arrow = char == '-';
                    let next =
                        Term { column: column + 1 + usize::from(has_arrow), ..Term::default() };
                    inputs.push(std::mem::replace(&mut term, next));
                }
                _ => {
                    let message = format!("expected a letter, `,`, `...` or `->`, not {char:?}");
                    return Err(self.fault(column, message));
                }
            }
        }
        let output = if has_arrow {
            Some(term)
        } else {
            inputs.push(term);
            None
        };
        Ok((inputs, output))
    }

    /// The axes of an operand of type `ty`.
    fn operand(&self, term: &Term, ty: &Type) -> Result<Vec<(Label, usize)>> {
        let (letters, rank) = (term.letters.len(), ty.rank());
        if letters > rank || letters < rank && term.ellipsis.is_none() {
            let message = format!(
                "{letters} subscripts for {ty}, which has {rank} axes; write one for each axis, \
                 or `...` for the rest"
            );
            return Err(self.fault(term.column, message));
        }
        Ok(term.axes(rank - letters))
    }

    /// The labels of the result, given how many axes of the operands have each.
    fn result(&self, term: Option<Term>, counts: &[usize; 128]) -> Result<Vec<Label>> {
        let Some(term) = term else {
            let is_kept =
                |&label: &Label| counts[label] == 1 || label < MAX_RANK && counts[label] > 0;
            return Ok((0..counts.len()).filter(is_kept).collect());
        };
        let (mut labels, spanned) =
            (Vec::new(), counts[..MAX_RANK].iter().filter(|&&count| count > 0).count());
        for (label, column) in term.axes(spanned) {
            let name = describe(label);
            if counts[label] == 0 {
                return Err(
                    self.fault(column, format!("{name} is in the result but in no operand"))
                );
            }
            if labels.contains(&label) {
                return Err(
                    self.fault(column, format!("{name} is repeated in the result; list it once"))
                );
            }
            labels.push(label);
        }
        Ok(labels)
    }
}

impl Subscripts {
    pub fn parse(text: &str, types: &[Type]) -> Result<Self> {
        let text = Text(text);
        let (terms, result) = text.terms()?;
        if terms.len() != types.len() {
            let message = format!(
                "the subscripts are for {} operands, but {} are given",
                terms.len(),
                types.len()
            );
            return Err(text.fault(terms[types.len().min(terms.len() - 1)].column, message));
        }
        let (mut inputs, mut counts) = (Vec::new(), [0; 128]);
        let (mut extents, mut owners) = ([1; 128], [0; 128]);
        for (operand, (term, ty)) in terms.iter().zip(types).enumerate() {
            let axes = text.operand(term, ty)?;
            for (axis, (&(label, column), &extent)) in axes.iter().zip(&ty.shape).enumerate() {
                let first = axes[..axis].iter().position(|&(other, _)| other == label);
                let conflict = match first {
                    Some(first) => (ty.shape[first] != extent).then_some((ty.shape[first], ty)),
                    None if extent == 1 || [1, extent].contains(&extents[label]) => None,
                    None => Some((extents[label], &types[owners[label]])),
                };
                if let Some((known, owner)) = conflict {
                    let message = format!(
                        "{} has extent {known} in {owner} but {extent} in {ty}; make them equal, \
                         or use another subscript",
                        describe(label)
                    );
                    return Err(text.fault(column, message));
                }
                if extent != 1 {
                    (extents[label], owners[label]) = (extent, operand);
                }
                counts[label] += 1;
            }
            inputs.push(axes.into_iter().map(|(label, _)| label).collect());
        }
        Ok(Self { inputs, output: text.result(result, &counts)?, extents })
    }
}
