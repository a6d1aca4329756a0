//! Einstein summation: its syntax, its errors and the order of its contractions.

use anyhow::Result;
use fastrand::Rng;
use traxis::graph::Primitive;
use traxis::prelude::*;

use crate::dense::{blank, count};
use crate::support::*;

cases!(
    pinned_to_numpy,
    random_networks_match_the_full_product,
    orders_are_cheap,
    errors_point_at_the_fault
);

fn pinned_to_numpy() -> Result<()> {
    let check = |subscripts, shapes: &[&[usize]], shape: &[usize], elements: &[i32]| {
        let result = einsum(subscripts, shapes.iter().map(|shape| count(shape)));
        assert_elements(&result, elements);
        assert_eq!(result.shape(), shape, "{subscripts}");
    };
    check("ii", &[&[3, 3]], &[], &[12]);
    check("iji->ji", &[&[2, 3, 2]], &[3, 2], &[0, 7, 2, 9, 4, 11]);
    check("ba", &[&[2, 3]], &[3, 2], &[0, 3, 1, 4, 2, 5]);
    check("aB", &[&[2, 3]], &[3, 2], &[0, 3, 1, 4, 2, 5]);
    check("...j,j", &[&[2, 2, 3], &[3]], &[2, 2], &[5, 14, 23, 32]);
    check("i...,i...->...", &[&[2, 1, 3], &[2, 2, 1]], &[2, 3], &[6, 8, 10, 9, 13, 17]);
    check("ij, jk, kl -> li", &[&[2, 3], &[3, 4], &[4, 2]], &[2, 2], &[324, 1008, 422, 1304]);
    check("i,i,i->", &[&[3], &[3], &[3]], &[], &[9]);
    check("ij,ij->i", &[&[2, 1], &[2, 3]], &[2], &[0, 12]);
    check("ij,k->k", &[&[2, 2], &[3]], &[3], &[0, 6, 12]);
    check("iij,jkk", &[&[2, 2, 3], &[3, 2, 2]], &[], &[395]);
    check("ij,jk", &[&[2, 0], &[0, 1]], &[2, 1], &[0, 0]);
    assert_elements(einsum(",i", [Array::from(0.5), count(&[3])]), [0f32, 0.5, 1.0]);
    assert_elements(einsum("a,b,c,d->", vec![ones([256], DType::Bool); 4]), [true]);
    Ok(())
}

/// The definition: every operand stretched over all five labels, multiplied and summed.
fn random_networks_match_the_full_product() -> Result<()> {
    const EXTENTS: [usize; 5] = [2, 3, 1, 4, 2];
    let mut rng = Rng::with_seed(1);
    let letters =
        |labels: &[usize]| labels.iter().map(|&x| (b'a' + x as u8) as char).collect::<String>();
    for operands in [2, 2, 3, 3, 4, 5, 8, 9, 12, 20] {
        let mut some_labels = || {
            let mut labels: Vec<usize> = (0..5).collect();
            rng.shuffle(&mut labels);
            labels[..rng.usize(1..4)].to_vec()
        };
        let mut terms: Vec<_> = (1..operands).map(|_| some_labels()).collect();
        let output = some_labels();
        terms.push(vec![4, 3, 2, 1, 0]);
        let odd = |labels: &Vec<usize>| {
            let shape: Vec<_> = labels.iter().map(|&label| EXTENTS[label]).collect();
            let elements = (0..shape.iter().product()).map(|_| 2 * rng.i32(-3..3) + 1).collect();
            Array::from_shape_vec(shape, elements)
        };
        let inputs: Vec<Array> = terms.iter().map(odd).collect();
        let full = |x: &[Array]| {
            let stretched = x.iter().zip(&terms).map(|(x, labels)| {
                let order: Vec<_> = (0..5)
                    .filter_map(|label| labels.iter().position(|&own| own == label))
                    .collect();
                let extent = |label| if labels.contains(&label) { EXTENTS[label] } else { 1 };
                x.transpose(order).reshape((0..5).map(extent).collect::<Vec<_>>())
            });
            let summed: Vec<usize> = (0..5).filter(|label| !output.contains(label)).collect();
            let product = stretched.fold(Array::from(1), |product, x| product * x);
            product
                .transpose([&output[..], &summed].concat())
                .sum((output.len()..5).collect::<Axes>())
        };
        let text: Vec<_> = terms.iter().map(|labels| letters(labels)).collect();
        let subscripts = format!("{}->{}", text.join(","), letters(&output));
        check_same(&einsum(&subscripts, &inputs), &on_reference(full, &inputs)?)?;
    }
    Ok(())
}

fn multiplications(subscripts: &str, shapes: &[Vec<usize>]) -> Result<usize> {
    let inputs: Vec<_> = shapes.iter().map(|shape| blank(shape)).collect();
    let graph = jit(|x: Vec<Array>| einsum(subscripts, x)).trace(inputs)?;
    let costs = graph.equations().iter().map(|equation| match &equation.primitive {
        Primitive::Dot(dot) => {
            let [_, _, depth] = dot.extents(0, &graph.type_of(equation.inputs[0]).shape);
            depth * graph.type_of(equation.outputs[0]).size()
        }
        _ => 0,
    });
    Ok(costs.sum())
}

fn orders_are_cheap() -> Result<()> {
    // The textbook matrix chain, whose best order takes 15,125 multiplications.
    let chain: Vec<_> = [30, 35, 15, 5, 10, 20, 25].windows(2).map(Vec::from).collect();
    assert_eq!(multiplications("ab,bc,cd,de,ef,fg", &chain)?, 15_125);
    let mut shapes = vec![vec![100, 100]; 11];
    shapes.push(vec![100]);
    assert_eq!(multiplications("ab,bc,cd,de,ef,fg,gh,hi,ij,jk,kl,l", &shapes)?, 11 * 100 * 100);
    Ok(())
}

fn errors_point_at_the_fault() -> Result<()> {
    let x = blank(&[2, 3]);
    for (subscripts, column, message) in [
        ("ij,jk", 3, "`j` has extent 3 in f32[2,3] but 2 in f32[2,3]"),
        ("ii,jk", 1, "`i` has extent 2"),
        ("ij,i1", 4, "not '1'"),
        ("ij,ié", 4, "not 'é'"),
        ("ij,ij-i", 5, "not '-'"),
        ("ij,..j", 3, "not '.'"),
        ("ij,...i...", 7, "only one `...`"),
        ("ij,ijk", 3, "3 subscripts for f32[2,3]"),
        ("i,ij", 0, "1 subscripts for f32[2,3]"),
        ("ij,ij,ij", 6, "for 3 operands, but 2"),
        ("ij", 0, "for 1 operands, but 2"),
        ("ij,ij->k", 7, "`k` is in the result but in no operand"),
        ("ij,ij->ii", 8, "`i` is repeated"),
        ("ij,ij->i,j", 8, "one result"),
        ("...j,j...", 5, "`j` has extent 3"),
    ] {
        let mark = format!("\n  {subscripts}\n  {}^", " ".repeat(column));
        assert_error(einsum(subscripts, [&x, &x]).wait(), &[message, &mark]);
    }
    assert_error(einsum("", Vec::<Array>::new()).wait(), &["but 0 are given"]);
    Ok(())
}
