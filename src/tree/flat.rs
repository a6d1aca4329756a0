//! A tree taken apart into its leaves and its structure, and put together again.

use std::any::Any;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;
use traxis_primitives::Failure;

use super::{Argument, Constant, Tree};
use crate::array::{Abstract, Array};
use crate::trace::Arrays;

/// A [`Constant`] of any type.
trait AnyConstant: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Constant> AnyConstant for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

#[derive(Clone)]
enum Token {
    Number(usize),
    Constant(Arc<dyn AnyConstant>),
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Token::Number(one), Token::Number(other)) => one == other,
            (Token::Constant(one), Token::Constant(other)) => {
                Arc::ptr_eq(one, other) || one.equals(&**other)
            }
            _ => false,
        }
    }
}

impl Eq for Token {}

/// Constants need not be hashable, floats among them, so only numbers are hashed.
impl Hash for Token {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Token::Number(number) = self {
            number.hash(state);
        }
    }
}

/// All that tells apart two trees of one Rust type, but their leaves.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Structure(SmallVec<[Token; 1]>);

impl Structure {
    /// The structure of the pair of a tree with this one and a tree with `other`.
    pub fn followed_by(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(&other.0).cloned().collect())
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }
}

/// How a tree's leaves nest, with the label of each branch.
#[derive(Clone, Default)]
pub(crate) struct Outline {
    pub is_leaf: bool,
    /// Each child's name, and how a path writes the step to it.
    pub children: Vec<(String, String, Outline)>,
}

impl Outline {
    pub fn of(tree: &(impl Argument + ?Sized)) -> Self {
        let mut flat = Flat { outline: Some(Box::default()), ..Flat::default() };
        tree.flatten(&mut flat);
        *flat.outline.unwrap_or_default()
    }

    /// The outline of the tree of type `T` that `flat` starts with.
    pub fn of_flat<T: Tree>(flat: Flat) -> Self {
        Self::of(&flat.into_tree::<T>())
    }

    /// The path of each leaf, starting from `root`.
    pub fn paths(&self, root: &str) -> Vec<String> {
        let below =
            self.children.iter().flat_map(|(_, step, child)| child.paths(&format!("{root}{step}")));
        below.chain(self.is_leaf.then(|| root.to_string())).collect()
    }
}

/// Collects the parts of a tree as [`Argument::flatten`] lists them.
#[derive(Clone, Default)]
pub struct Flat {
    pub(crate) leaves: Arrays,
    pub(crate) structure: Structure,
    /// Kept only when asked for, since calls do not need it.
    outline: Option<Box<Outline>>,
}

impl Flat {
    pub(crate) fn new(structure: Structure, leaves: Arrays) -> Self {
        Self { leaves, structure, outline: None }
    }

    pub(crate) fn of(tree: &(impl Argument + ?Sized)) -> Self {
        let mut flat = Self::default();
        tree.flatten(&mut flat);
        flat
    }

    /// [`Self::of`], which is then the only owner of any array that the tree alone held.
    pub(crate) fn take(tree: impl Argument) -> Self {
        Self::of(&tree)
    }

    /// The tree, which must be of the type that was flattened.
    pub(crate) fn into_tree<T: Tree>(self) -> T {
        let mut parts = Parts {
            tokens: self.structure.0.iter(),
            leaves: Leaves::Listed(self.leaves.into_iter()),
        };
        T::unflatten(&mut parts).expect("`unflatten` takes what `flatten` listed")
    }

    /// The pair of this tree and `other`.
    pub(crate) fn followed_by(mut self, other: Flat) -> Flat {
        self.leaves.extend(other.leaves);
        Flat::new(self.structure.followed_by(&other.structure), self.leaves)
    }

    pub(crate) fn try_map(
        self,
        leaf: impl FnMut(&Array) -> anyhow::Result<Array>,
    ) -> anyhow::Result<Flat> {
        Ok(Flat::new(self.structure, self.leaves.iter().map(leaf).collect::<anyhow::Result<_>>()?))
    }

    /// Lists a leaf that the library has put before the user's tree, under that tree's own path.
    pub(crate) fn hidden(&mut self, array: &Array) {
        self.child(|| (String::new(), String::new()), array);
    }

    pub(crate) fn abstracts(&self) -> Result<SmallVec<[Abstract; 4]>, Failure> {
        self.leaves.iter().map(Array::to_abstract).collect()
    }

    /// Lists the array that this tree is.
    pub fn leaf(&mut self, array: Array) {
        self.leaves.push(array);
        self.outline.iter_mut().for_each(|outline| outline.is_leaf = true);
    }

    /// Lists a length, or the number of a variant.
    pub fn number(&mut self, number: usize) {
        self.structure.0.push(Token::Number(number));
    }

    /// Lists a value that is not traced.
    pub fn constant<T: Constant>(&mut self, value: &T) {
        self.structure.0.push(Token::Constant(Arc::new(value.clone())));
    }

    /// Lists a subtree that paths write as `.name`.
    pub fn field(&mut self, name: impl Display, tree: &(impl Argument + ?Sized)) {
        self.child(|| (name.to_string(), format!(".{name}")), tree);
    }

    /// Lists a subtree that paths write as `[key]`.
    pub fn entry(&mut self, key: impl Display, tree: &(impl Argument + ?Sized)) {
        self.child(|| (key.to_string(), format!("[{key}]")), tree);
    }

    fn child(&mut self, label: impl FnOnce() -> (String, String), tree: &(impl Argument + ?Sized)) {
        let mut parent = self.outline.as_mut().map(std::mem::take);
        tree.flatten(self);
        if let (Some(outline), Some(parent)) = (&mut self.outline, &mut parent) {
            std::mem::swap(outline, parent);
            let (name, step) = label();
            outline.children.push((name, step, std::mem::take(parent)));
        }
    }
}

enum Leaves<'a> {
    Listed(smallvec::IntoIter<[Array; 4]>),
    /// As many failed arrays as are asked for.
    Failed(&'a Failure),
}

/// Hands [`Tree::unflatten`] the parts of a tree, in the order they were listed.
pub struct Parts<'a> {
    tokens: std::slice::Iter<'a, Token>,
    leaves: Leaves<'a>,
}

impl<'a> Parts<'a> {
    /// The parts of a tree of failed arrays.
    pub(crate) fn failed(failure: &'a Failure, structure: &'a Structure) -> Self {
        Self { tokens: structure.0.iter(), leaves: Leaves::Failed(failure) }
    }

    /// What [`Flat::leaf`] listed.
    pub fn leaf(&mut self) -> Option<Array> {
        match &mut self.leaves {
            Leaves::Listed(leaves) => leaves.next(),
            Leaves::Failed(failure) => Some(Array::failed((*failure).clone())),
        }
    }

    /// What [`Flat::number`] listed.
    pub fn number(&mut self) -> Option<usize> {
        if let Token::Number(number) = self.tokens.next()? { Some(*number) } else { None }
    }

    /// What [`Flat::constant`] listed.
    pub fn constant<T: Constant>(&mut self) -> Option<T> {
        let Token::Constant(value) = self.tokens.next()? else { return None };
        (&**value as &dyn Any).downcast_ref().cloned()
    }
}
