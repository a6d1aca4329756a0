//! `#[derive(Tree)]`. Use it through the `traxis` crate.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, Member, Result, parse_quote};

/// Makes a struct or enum a tree of arrays, which transformed functions can take and return.
///
/// Every field must be a tree itself, or be marked `#[tree(static)]`. A static field is not
/// traced: it keeps its Rust value, and `jit` traces again when that value changes. Its type must
/// be `Clone + PartialEq + Send + Sync + 'static`.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(input).unwrap_or_else(Error::into_compile_error).into()
}

fn is_static(field: &Field) -> Result<bool> {
    let mut is_static = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("tree")) {
        let parsed = attribute.parse_args::<syn::Token![static]>();
        parsed.map_err(|_| Error::new_spanned(attribute, "expected `#[tree(static)]`"))?;
        is_static = true;
    }
    Ok(is_static)
}

/// The match arm that flattens one struct or variant, and the expression that rebuilds it.
fn case(
    path: TokenStream,
    fields: &Fields,
    tag: TokenStream,
) -> Result<(TokenStream, TokenStream)> {
    // The span of a field's type could lie in another macro, where these names mean nothing.
    let (flat, parts) = (quote!(flat), quote!(parts));
    let (mut bindings, mut visits, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        let (binding, ty) = (format_ident!("field{index}"), &field.ty);
        let label = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        };
        bindings.push(quote!(#member: #binding));
        if is_static(field)? {
            visits.push(quote_spanned!(ty.span()=> #flat.constant(#binding);));
            values.push(quote_spanned!(ty.span()=> #member: #parts.constant()?));
        } else {
            visits.push(quote_spanned!(ty.span()=> #flat.field(#label, #binding);));
            values.push(
                quote_spanned!(ty.span()=> #member: <#ty as ::traxis::Tree>::unflatten(#parts)?),
            );
        }
    }
    Ok((quote!(#path { #(#bindings),* } => { #tag #(#visits)* }), quote!(#path { #(#values),* })))
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let (arms, rebuild, fields): (_, _, Vec<&Field>) = match &input.data {
        Data::Struct(data) => {
            let (arm, value) = case(quote!(Self), &data.fields, quote!())?;
            (vec![arm], value, data.fields.iter().collect())
        }
        Data::Enum(data) => {
            let (mut arms, mut values) = (Vec::new(), Vec::new());
            for (index, variant) in data.variants.iter().enumerate() {
                let name = &variant.ident;
                let (arm, value) =
                    case(quote!(Self::#name), &variant.fields, quote!(flat.number(#index);))?;
                arms.push(arm);
                values.push(quote!(#index => #value));
            }
            let rebuild = quote!(match parts.number()? { #(#values,)* _ => return ::core::option::Option::None });
            (arms, rebuild, data.variants.iter().flat_map(|variant| &variant.fields).collect())
        }
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot be a tree")),
    };
    if input.generics.type_params().next().is_some() {
        for field in fields {
            let bound = if is_static(field)? {
                quote!(::traxis::tree::Constant)
            } else {
                quote!(::traxis::Tree)
            };
            let ty = &field.ty;
            input.generics.make_where_clause().predicates.push(parse_quote!(#ty: #bound));
        }
    }
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::traxis::Argument for #name #arguments #bounds {
            type Tree = Self;

            fn flatten(&self, flat: &mut ::traxis::tree::Flat) {
                match self { #(#arms)* }
            }
        }

        #[automatically_derived]
        impl #parameters ::traxis::Tree for #name #arguments #bounds {
            fn unflatten(parts: &mut ::traxis::tree::Parts<'_>) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(#rebuild)
            }
        }

        #[automatically_derived]
        impl #parameters ::traxis::tree::Nest for #name #arguments #bounds {
            type Nested<NestedLeaf: ::traxis::Tree> = ::std::vec::Vec<NestedLeaf>;

            fn nest<NestedLeaf: ::traxis::Tree>(&self, next: &mut dyn FnMut() -> NestedLeaf) -> Self::Nested<NestedLeaf> {
                ::traxis::tree::leaves(self).iter().map(|_| next()).collect()
            }
        }
    })
}
