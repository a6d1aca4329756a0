//! Attributes. Those that no operation reads are passed over by their brackets.

use anyhow::Result;

use super::Attribute;
use super::cursor::Cursor;
use super::syntax::{Attributes, Declared};

impl<'a> Cursor<'a> {
    /// Entries `name = value` or `name`, up to and including `close`.
    pub fn dictionary(&mut self, close: &str) -> Result<Attributes<'a>> {
        self.list(close, |this| {
            let name = this.word("the name of an attribute")?;
            let value = if this.eat("=") { this.typed_attribute()? } else { Attribute::Other };
            Ok((name, value))
        })
    }

    /// An attribute that a type may follow, as in `1 : i64`.
    pub fn typed_attribute(&mut self) -> Result<Attribute<'a>> {
        let attribute = self.attribute()?;
        if self.eat(":") {
            self.attribute()?;
        }
        Ok(attribute)
    }

    pub fn attribute(&mut self) -> Result<Attribute<'a>> {
        self.nested(|this| match this.rest().chars().next() {
            Some('[') => this.lists(),
            Some('{') => {
                this.expect("{").and_then(|()| this.dictionary("}").map(Attribute::Dictionary))
            }
            Some('<') if this.sees("<@") => this.sharding(),
            Some('<') => this.skip_brackets().map(|()| Attribute::Other),
            Some('(') => {
                this.types()?;
                this.expect("->")?;
                Ok(Attribute::Returns(Declared::leaves(&this.some_types()?)))
            }
            Some('-' | '0'..='9') => {
                let text = this.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
                let float = || text.parse().map_or(Attribute::Other, Attribute::Float);
                Ok(text.parse().map_or_else(|_| float(), Attribute::Integer))
            }
            _ => this.named_attribute(),
        })
    }

    /// A list, or the list of several joined as in `[1] x [0]` and `[b, f]x[i, o]->[b, f]`.
    fn lists(&mut self) -> Result<Attribute<'a>> {
        let mut lists = Vec::new();
        loop {
            self.expect("[")?;
            lists.push(Attribute::List(self.list("]", Self::typed_attribute)?));
            let end = self.offset;
            if !((self.eat("x") || self.eat("->")) && self.sees("[")) {
                self.offset = end;
                return Ok(if lists.len() == 1 { lists.remove(0) } else { Attribute::List(lists) });
            }
        }
    }

    /// What `read` makes of the start of the angle brackets that are next, or else `Other`.
    fn leading(&mut self, read: fn(&mut Self) -> Result<Attribute<'a>>) -> Result<Attribute<'a>> {
        let start = self.offset;
        let attribute = self.expect("<").and_then(|()| read(self)).unwrap_or(Attribute::Other);
        self.offset = start;
        self.skip_brackets().map(|()| attribute)
    }

    /// `<@mesh, [{"a", ?}, {}]>`: the mesh, and the axes of it that cut each axis of an array.
    fn sharding(&mut self) -> Result<Attribute<'a>> {
        self.leading(|this| {
            this.expect("@")?;
            let mesh = Attribute::Word(this.word("a mesh")?);
            [",", "["].into_iter().try_for_each(|token| this.expect(token))?;
            let name = |this: &mut Self| {
                Ok((if this.eat("?") { "?" } else { this.word("an axis")? }, Attribute::Other))
            };
            let axes = this.list("]", |this| {
                this.expect("{")?;
                this.list("}", name).map(Attribute::Dictionary)
            })?;
            Ok(Attribute::Dictionary(vec![("mesh", mesh), ("axes", Attribute::List(axes))]))
        })
    }

    /// `<["a"=2, "b"=4]>`, unless it goes on to put its devices in another order.
    pub fn mesh(&mut self) -> Result<Attribute<'a>> {
        self.leading(|this| {
            this.expect("[")?;
            let axes = this.list("]", |this| {
                let name = this.word("an axis")?;
                this.expect("=")?;
                Ok((name, Attribute::Integer(this.count()? as i64)))
            })?;
            this.expect(">").map(|()| Attribute::Dictionary(axes))
        })
    }

    fn named_attribute(&mut self) -> Result<Attribute<'a>> {
        if self.sees("dense<") || self.sees("dense_resource<") {
            return self.dense();
        }
        let _has_sigil = self.eat("@") || self.eat("#") || self.eat("!");
        let word = self.word("an attribute")?;
        Ok(match word {
            "array" if self.eat("<") => {
                self.word("an element type")?;
                self.eat(":");
                Attribute::List(self.list(">", Self::attribute)?)
            }
            "stablehlo.gather"
            | "stablehlo.scatter"
            | "stablehlo.dot"
            | "chlo.ragged_dot"
            | "stablehlo.replica_group_mesh_axes"
            | "stablehlo.axis_ref"
                if self.eat("<") =>
            {
                Attribute::Dictionary(self.dictionary(">")?)
            }
            "sdy.mesh" if self.sees("<") => self.mesh()?,
            "sdy" if self.eat("<manual_axes") => {
                let axes = self.attribute()?;
                self.expect(">").map(|()| axes)?
            }
            "stablehlo.conv" | "sdy.sharding_per_value" if self.eat("<") => {
                let lists = self.lists()?;
                self.expect(">").map(|()| lists)?
            }
            "stablehlo" if self.eat("<") => {
                self.word("the name of an enum")?;
                let case = self.word("a case of the enum")?;
                self.expect(">").map(|()| Attribute::Word(case))?
            }
            _ if self.sees("<") || word == "loc" && self.sees("(") => {
                self.skip_brackets().map(|()| Attribute::Other)?
            }
            _ => Attribute::Word(word),
        })
    }
}
