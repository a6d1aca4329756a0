//! Attributes. Those that no operation reads are passed over by their brackets.

use anyhow::Result;

use super::Attribute;
use super::cursor::Cursor;
use super::syntax::Attributes;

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
            Some('<') => this.skip_brackets().map(|()| Attribute::Other),
            Some('(') => {
                this.types()?;
                this.expect("->")?;
                Ok(Attribute::Returns(if this.sees("(") {
                    this.types()?
                } else {
                    vec![this.ty()?]
                }))
            }
            Some('-' | '0'..='9') => {
                let text = this.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
                Ok(text.parse().map_or(Attribute::Other, Attribute::Integer))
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

    fn named_attribute(&mut self) -> Result<Attribute<'a>> {
        if self.sees("dense<") || self.sees("dense_resource<") {
            return self.dense().map(Attribute::Dense);
        }
        let _has_sigil = self.eat("@") || self.eat("#") || self.eat("!");
        let word = self.word("an attribute")?;
        Ok(match word {
            "array" if self.eat("<") => {
                self.word("an element type")?;
                self.eat(":");
                Attribute::List(self.list(">", Self::attribute)?)
            }
            "stablehlo.gather" | "stablehlo.scatter" | "stablehlo.dot" if self.eat("<") => {
                Attribute::Dictionary(self.dictionary(">")?)
            }
            "stablehlo.conv" if self.eat("<") => {
                let layouts = self.lists()?;
                self.expect(">").map(|()| layouts)?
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
