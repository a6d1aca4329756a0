//! Factorisations, systems and determinants, at sizes on both sides of each change of algorithm.

use anyhow::{Result, ensure};
use fastrand::Rng;
use ndarray::{Array2, ArrayD, Ix2, array};
use traxis::graph::simplify;
use traxis::linalg::*;
use traxis::prelude::*;
use traxis::testing::{GradCheck, check_close, check_vmap};
use traxis::{Argument, Counts};

use crate::support::*;

cases!(
    pinned_to_jax,
    cholesky_has_small_residuals,
    triangular_solves_have_small_residuals,
    solves_have_small_residuals,
    determinants_of_known_factors,
    not_positive_definite,
    singular,
    the_gradient_of_det_is_the_cofactors,
    empty_and_single,
    element_types,
    leading_axes_broadcast,
    under_maps,
    derivatives_of_unrolled_sizes,
    derivatives_of_looped_sizes,
    gradients_of_halved_sizes,
    gaussian_process_pinned_to_jax,
    gradients_share_the_factorisation,
    repeated_calls_compile_once,
    bad_input
);

type Matrix = Array2<f64>;

/// The reference takes too long over the sizes that are halved, and a GPU over compiling them all.
fn sizes() -> &'static [usize] {
    match Device::default() {
        device if device == Device::reference() => &[2, 3, 8, 9, 17, 65],
        device if device == Device::cpu() => &[2, 3, 8, 9, 16, 64, 65, 256, 257],
        _ => &[3, 9, 260],
    }
}

fn random(rng: &mut Rng, rows: usize, columns: usize) -> Matrix {
    Matrix::from_shape_simple_fn((rows, columns), || 2.0 * rng.f64() - 1.0)
}

/// A kernel matrix of close points, with a condition number of about `n / jitter`.
fn covariance(n: usize, jitter: f64) -> Matrix {
    let kernel = |(i, j)| (-((i as f64 - j as f64) / n as f64).powi(2)).exp();
    Matrix::from_shape_fn((n, n), kernel) + Matrix::eye(n) * jitter
}

fn single(x: &Matrix) -> Array {
    Array::from(x.mapv(|x| x as f32))
}

fn read(x: &Array) -> Result<Matrix> {
    let elements = x.to_vec::<f32>()?.into_iter().map(f64::from).collect();
    Ok(ArrayD::from_shape_vec(x.shape().to_vec(), elements)?.into_dimensionality::<Ix2>()?)
}

/// Checks that `a x = b` but for a few roundings of the largest terms, as backward stability gives.
fn check_product(a: &Matrix, x: &Matrix, b: &Matrix) -> Result<()> {
    // The product in f32 is only a scale, and is far faster in a debug build.
    let scale = single(a).abs().to(&Device::cpu()).matmul(single(x).abs()).max(..).item::<f32>()?;
    let wide = |x: &Matrix| Array::from(x.clone()).to(&Device::cpu());
    let error = (wide(a).matmul(wide(x)) - wide(b)).abs().max(..).item::<f64>()?;
    let roundings = error / f64::from(scale * f32::EPSILON);
    ensure!(roundings < 16.0, "{:?} by {:?} is off by {roundings} roundings", a.dim(), x.dim());
    Ok(())
}

fn pinned_to_jax() -> Result<()> {
    let a = Array::from(array![[1, 7, 2, 0], [4, -1, 3, 2], [-6, 2, 5, 1], [2, 2, -3, 8]]);
    let b = Array::from([1, 2, 3, 4]);
    let check = |x: Array, expected: &[f32]| check_close(x.ravel(), Array::from(expected));
    check(solve(&a, &b), &[-0.07692308, 0.051282052, 0.35897437, 0.64102566])?;
    check(inv(&a).slice_axis(0, 1), &[0.13333334, -0.056410257, -0.010256411, 0.015384615])?;
    check(stack(<[Array; 2]>::from(slogdet(&a)), 0), &[-1.0, 7.837949])?;
    check(det(&a), &[-2535.0])?;
    check(det(a.slice(s![1.., 1..])), &[-117.0])?;
    check(
        cholesky(&a + eye(4, DType::I32) * 9).slice_axis(0, 3),
        &[0.31622776, 0.65008694, -0.5576961, 4.0207415],
    )?;
    check(solve_triangular(&a, &b, Triangle::upper()), &[-3.5, 0.5, 0.5, 0.5])?;
    check(
        solve_triangular(&a, &b, Triangle::lower().transposed().unit_diagonal()),
        &[227.0, -36.0, 15.0, 4.0],
    )
}

fn cholesky_has_small_residuals() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for &n in sizes() {
        let noise = random(&mut rng, n, n);
        let dominant = &noise + &noise.t() + Matrix::eye(n) * (2 * n) as f64;
        for a in [dominant, covariance(n, 1e-6 * n as f64)] {
            let l = read(&cholesky(single(&a)))?;
            assert!(l.indexed_iter().all(|((i, j), &x)| if i == j {
                x > 0.0
            } else {
                i > j || x == 0.0
            }));
            check_product(&l, &l.t().to_owned(), &a)?;
        }
    }
    Ok(())
}

fn triangular_solves_have_small_residuals() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (turn, &n) in sizes().iter().enumerate() {
        // Every kind at the first sizes, and two at each of the rest.
        for kind in (0..8).filter(|kind| n <= 3 || kind % 4 == turn % 4) {
            let [is_upper, is_transposed, is_unit] = [1, 2, 4].map(|bit| kind & bit != 0);
            let mut triangle = if is_upper { Triangle::upper() } else { Triangle::lower() };
            let (mut a, b) = (random(&mut rng, n, n) * 0.3, random(&mut rng, n, 3));
            let mut given = a.clone();
            for ((i, j), x) in a.indexed_iter_mut() {
                (*x, given[(i, j)]) = match i == j {
                    true if is_unit => (1.0, f64::NAN),
                    true => (*x + 0.7, *x + 0.7),
                    false if (i < j) == is_upper => (*x, *x),
                    false => (0.0, f64::NAN),
                };
            }
            if is_transposed {
                (triangle, a) = (triangle.transposed(), a.reversed_axes());
            }
            triangle = if is_unit { triangle.unit_diagonal() } else { triangle };
            check_product(&a, &read(&solve_triangular(single(&given), single(&b), triangle))?, &b)?;
        }
    }
    Ok(())
}

fn solves_have_small_residuals() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for &n in sizes() {
        let mut hollow = random(&mut rng, n, n);
        hollow.diag_mut().fill(1e-12);
        let b = random(&mut rng, n, 2);
        for a in [random(&mut rng, n, n), hollow.clone(), covariance(n, 1e-5)] {
            check_product(&a, &read(&solve(single(&a), single(&b)))?, &b)?;
        }
        if n <= 65 {
            check_product(&hollow, &read(&inv(single(&hollow)))?, &Matrix::eye(n))?;
        }
    }
    Ok(())
}

/// A triangle's determinant is the product of its diagonal, and each exchange of rows negates it.
fn determinants_of_known_factors() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for &n in sizes() {
        let mut a = random(&mut rng, n, n) / n as f64;
        a.indexed_iter_mut().filter(|((i, j), _)| i > j).for_each(|(_, x)| *x = 0.0);
        a.diag_mut().map_inplace(|x| *x = (0.5 + rng.f64()) * x.signum());
        let mut expected = a.diag().product();
        for _ in 0..3 {
            for (i, j) in (0..n).map(|i| (i, rng.usize(..n))).filter(|(i, j)| i != j) {
                (0..n).for_each(|column| a.swap((i, column), (j, column)));
                expected = -expected;
            }
            let (sign, logarithm) = slogdet(single(&a));
            assert_elements(sign, [expected.signum() as f32]);
            check_close(logarithm, Array::from(expected.abs().ln() as f32).astype(DType::F32))?;
            assert!((f64::from(det(single(&a)).item::<f32>()?) / expected - 1.0).abs() < 1e-4);
        }
    }
    Ok(())
}

fn not_positive_definite() -> Result<()> {
    for &n in sizes() {
        let lower = Matrix::from_shape_fn((n, n), |(i, j)| if i < j { 0.0 } else { f64::NAN });
        for (at, pivot) in [(0, -1.0), (0, 0.0), (n / 2, 0.0), (n - 1, 0.0), (n - 1, f64::NAN)] {
            let mut a = Matrix::eye(n);
            a[(at, at)] = pivot;
            check_same(&cholesky(single(&a)), &single(&lower))?;
        }
    }
    let both = cholesky(array![[[1, 2], [2, 1]], [[4, 0], [0, 1]]]);
    assert_elements(both, [NAN, 0.0, NAN, NAN, 2.0, 0.0, 0.0, 1.0]);
    Ok(())
}

fn singular() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for &n in sizes() {
        for at in [0, n / 2, n - 1] {
            let mut a = random(&mut rng, n, n);
            a.column_mut(at).fill(0.0);
            let ((sign, logarithm), b) = (slogdet(single(&a)), random(&mut rng, n, 2));
            assert_elements(stack([sign, logarithm], 0), [0.0, -INF]);
            assert_eq!(det(single(&a)).item::<f32>()?, 0.0);
            assert!(read(&solve(single(&a), single(&b)))?.row(at).iter().all(|x| !x.is_finite()));
        }
    }
    assert_elements(inv(array![[1, 2], [2, 4]]).is_finite(), [false; 4]);
    assert_elements(slogdet(array![[1.0, 2.0], [NAN, 4.0]]).1, [NAN]);
    Ok(())
}

fn empty_and_single() -> Result<()> {
    let blank = |shape: &[usize]| ones(shape, DType::F32);
    for shape in [&[0, 0][..], &[2, 0, 0], &[0, 3, 3], &[0, 9, 9]] {
        let (a, batch) = (blank(shape), &shape[..shape.len() - 2]);
        for x in [cholesky(&a), inv(&a), solve(&a, &a), solve_triangular(&a, &a, Triangle::upper())]
        {
            check_same(&x, &a)?;
        }
        check_same(&det(&a), &blank(batch))?;
        check_close(slogdet(&a), (blank(batch), zeros(batch, DType::F32)))?;
    }
    check_same(&solve(eye(9, DType::F32), blank(&[9, 0])), &blank(&[9, 0]))?;
    let a = Array::from(array![[4.0f32]]);
    let results = [cholesky(&a), inv(&a), solve(&a, vec![2]), det(&a), slogdet(-&a).0];
    assert_elements(concatenate(results.map(|x| x.ravel()), 0), [2f32, 0.25, 0.5, 4.0, -1.0]);
    Ok(())
}

fn element_types() -> Result<()> {
    for dtype in dtypes() {
        let float = match dtype {
            DType::I64 | DType::U64 => DType::F64,
            _ if dtype.is_float() => dtype,
            _ => DType::F32,
        };
        if Device::default().supports(float) {
            let a = Array::from(array![[0, 1], [1, 1]]).astype(dtype);
            check_same(&inv(a), &Array::from(array![[-1, 1], [1, 0]]).astype(float))?;
        }
    }
    // In bf16 itself, both products would round to one number.
    let close = Array::from(array![[129, 128], [130, 129]]).astype(DType::BF16);
    assert_elements(det(close).astype(DType::F32), [1f32]);
    if Device::default().supports(DType::F64) {
        let (a, b) = (Array::from(covariance(9, 1e-3)), arange(9));
        assert!((a.matmul(solve(&a, &b)) - b).abs().max(..).item::<f64>()? < 1e-10);
    }
    Ok(())
}

/// Well-conditioned matrices that are positive definite once made symmetric.
fn regular(rng: &mut Rng, batch: &[usize], n: usize) -> Array {
    let noise = single(&random(rng, batch.iter().product::<usize>() * n, n));
    noise.reshape([batch, &[n, n]].concat()) + eye(n, DType::F32) * (n + 1)
}

fn leading_axes_broadcast() -> Result<()> {
    let mut rng = Rng::with_seed(6);
    for n in [2, 9] {
        let (a, b) =
            (regular(&mut rng, &[2, 1], n).flip(-2), small(&mut rng, DType::F32, &[3, n, 2]));
        check_close(a.matmul(solve(&a, &b)), b.broadcast_to([2, 3, n, 2]))?;
        let vector = b.slice(s![0, .., 0]);
        let x = solve(&a, &vector);
        check_close(a.matmul(x.expand_dims(-1)).squeeze(-1), vector.broadcast_to([2, 1, n]))?;
    }
    Ok(())
}

fn under_maps() -> Result<()> {
    let mut rng = Rng::with_seed(7);
    let all = |a: Array, b: Array| {
        let l = cholesky(&a);
        (solve_triangular(l, &b, Triangle::lower().transposed()), solve(a.flip(0), b), slogdet(a))
    };
    for n in [2, 10] {
        let (a, b) = (regular(&mut rng, &[2], n), small(&mut rng, DType::F32, &[2, n]));
        if n == 2 {
            check_vmap(all, (&a, &b))?;
        }
        let lane = |i| all(a.slice_axis(0, i), b.slice_axis(0, i));
        let (x, y, (sign, logarithm)) =
            pmap(all).devices(Device::default().logical(2)?).call((&a, &b));
        let [x, y, sign, logarithm] = [x, y, sign, logarithm].map(|x| x.slice_axis(0, 1));
        check_close((x, y, (sign, logarithm)), lane(1))?;
    }
    // The maps over leading axes do not come between a collective and the map it belongs to.
    let a = regular(&mut rng, &[3, 2], 2);
    check_close(vmap(|a: Array| psum(det(a), "i")).out_axes(None).call(&a), det(&a).sum(0))
}

/// Higher orders add no new kind of operation, and take a GPU long to compile.
fn check_derivatives<F: Function<M>, M>(
    order: usize,
    function: F,
    point: impl Argument<Tree = F::Input>,
) -> Result<()> {
    let is_host = [Device::cpu(), Device::reference()].contains(&Device::default());
    GradCheck::new(function).order(if is_host { order } else { 1 }).run(point)
}

fn derivatives_of_unrolled_sizes() -> Result<()> {
    let mut rng = Rng::with_seed(8);
    let (a, b) = (regular(&mut rng, &[2], 3), single(&random(&mut rng, 3, 2)));
    let turned = a.roll(1, -2);
    check_derivatives(2, |a: Array| cholesky(a), &a)?;
    for triangle in [Triangle::upper(), Triangle::lower().unit_diagonal()] {
        check_derivatives(2, |a: Array, b: Array| solve_triangular(a, b, triangle), (&a, &b))?;
    }
    check_derivatives(2, |a: Array, b: Array| solve(a, b), (&turned, &b))?;
    check_derivatives(2, |a: Array| (inv(&a), slogdet(&a), det(a)), &turned)?;
    check_derivatives(3, |a: Array| slogdet(a).1, a.slice(s![0, ..2, ..2]).flip(0))?;
    // The cofactors, which a singular matrix has too.
    assert_elements(
        grad(|a: Array| det(a)).call(single(&array![[1.0, 2.0], [3.0, 6.0]])),
        [6f32, -3.0, -2.0, 1.0],
    );
    Ok(())
}

/// At a size that needs padding.
fn derivatives_of_looped_sizes() -> Result<()> {
    let mut rng = Rng::with_seed(9);
    let (a, b) = (regular(&mut rng, &[], 9), single(&random(&mut rng, 9, 1)).ravel());
    check_derivatives(2, |a: Array| cholesky(a), &a)?;
    check_derivatives(2, |a: Array, b: Array| (solve(&a, b), slogdet(a).1), (a.roll(2, 0), &b))
}

/// The gradient of `b' inverse(a) b / 2` is the solution for `b`, and minus half its square for `a`.
fn gradients_of_halved_sizes() -> Result<()> {
    let (mut rng, n) = (Rng::with_seed(10), sizes()[sizes().len() - 1]);
    let (a, b) = (regular(&mut rng, &[], n) / n, single(&random(&mut rng, n, 1)));
    let energy = |(a, b): (Array, Array)| {
        solve_triangular(cholesky(a), b, Triangle::lower()).square().sum(..) / 2
    };
    let (da, db) = jit(grad(energy)).call((&a, &b));
    check_close(((&a + a.t()) / 2).matmul(&db), b)?;
    check_close(da, outer(&db, &db) / -2)
}

fn gaussian_process_pinned_to_jax() -> Result<()> {
    let x = linspace(0.0, 3.0, 12);
    let y = (&x * 2).sin();
    let kernel = |p: &Array| {
        let [scale, length, noise] = [0, 1, 2].map(|i| p.slice_axis(0, i));
        scale * (((x.expand_dims(1) - &x) / length).square() / -2).exp()
            + noise * eye(12, DType::F32)
    };
    let by_cholesky = |p: Array| {
        let l = cholesky(kernel(&p));
        solve_triangular(&l, &y, Triangle::lower()).square().sum(0) / -2
            - l.diagonal(0).log().sum(0)
    };
    let by_lu = |p: Array| (y.dot(solve(kernel(&p), &y)) + slogdet(kernel(&p)).1) / -2;
    let p = Array::from([1.5f32, 0.7, 0.1]);
    let expected = (full([], 4.6562786f32), Array::from([-1.162198f32, 4.7288656, -32.93416]));
    check_close(jit(value_and_grad(by_cholesky)).call(&p), &expected)?;
    check_close(jit(value_and_grad(by_lu)).call(&p), &expected)?;
    let curvature = jit(hessian(by_cholesky)).call(&p).slice_axis(0, 1);
    check_close(curvature, Array::from([2.5621598f32, -23.198017, -20.725775]))
}

fn gradients_share_the_factorisation() -> Result<()> {
    let (a, b) = (eye(16, DType::F32), ones([5, 16, 1], DType::F32));
    let searches = |graph| anyhow::Ok(simplify(&graph)?.to_string().matches("argmax").count());
    let once = searches(jit(|a: Array| inv(a)).trace(&a)?)?;
    let both = value_and_grad(|a: Array| solve(&a, &b).sum(..) + slogdet(a).1);
    assert!(once > 0 && searches(both.trace(&a)?)? == once);
    Ok(())
}

fn repeated_calls_compile_once() -> Result<()> {
    let a = regular(&mut Rng::with_seed(11), &[2], 2);
    let compilations = || {
        let before = Counts::thread();
        solve(cholesky(&a), &a).wait()?;
        grad(|a: Array| slogdet(a).1.sum(0)).call(&a).wait()?;
        anyhow::Ok((Counts::thread() - before).compilations)
    };
    assert!(compilations()? > 0);
    assert_eq!(compilations()?, 0);
    Ok(())
}

fn bad_input() -> Result<()> {
    let blank = |shape: &[usize]| ones(shape, DType::F32);
    let (square, wide) = (blank(&[3, 3]), blank(&[2, 3]));
    assert_error(cholesky(&wide).wait(), &["cholesky", "square", "f32[2,3]"]);
    assert_error(inv(blank(&[3])).wait(), &["inv", "square", "f32[3]"]);
    assert_error(slogdet(2.0).1.wait(), &["slogdet", "square"]);
    assert_error(det(&wide).wait(), &["det", "square"]);
    assert_error(solve(&wide, blank(&[2])).wait(), &["square", "f32[2,3]", "f32[2]"]);
    assert_error(solve(&square, 1.0).wait(), &["f32[3,3]", "[3] or [..., 3, k]"]);
    assert_error(
        solve(blank(&[2, 3, 3]), &wide).wait(),
        &["f32[2,3,3]", "f32[2,3]", "expand_dims"],
    );
    let x = solve_triangular(blank(&[2, 3, 3]), blank(&[4, 3, 1]), Triangle::lower());
    assert_error(x.wait(), &["solve_triangular", "f32[2,3,3]", "f32[4,3,1]", "broadcast"]);
    assert_error(inv(square + blank(&[4])).wait(), &["do not broadcast"]);
    Ok(())
}

fn the_gradient_of_det_is_the_cofactors() -> Result<()> {
    fn expansion(a: &Matrix) -> f64 {
        if a.is_empty() { 1.0 } else { (0..a.nrows()).map(|j| a[(0, j)] * cofactor(a, 0, j)).sum() }
    }
    fn cofactor(a: &Matrix, row: usize, column: usize) -> f64 {
        let skip = |at: usize, gap: usize| at + usize::from(at >= gap);
        let minor = |(i, j)| a[(skip(i, row), skip(j, column))];
        expansion(&Matrix::from_shape_fn([a.nrows() - 1; 2], minor))
            * (-1f64).powi((row + column) as i32)
    }
    // Sparse matrices have zero pivots in every place, and often several. So has a shift.
    let mut rng = Rng::with_seed(8);
    let mut sparse = || [0.0, 0.0, 0.0, 0.0, 1.0, -1.0, 2.0][rng.usize(..7)];
    let mut all =
        Vec::from_iter((0..200).map(|_| Matrix::from_shape_simple_fn((5, 5), &mut sparse)));
    all.push(Matrix::from_shape_fn((5, 5), |(i, j)| if i + 1 == j { 2.0 } else { 0.0 }));
    let cofactors = |a: &Matrix| single(&Matrix::from_shape_fn((5, 5), |(i, j)| cofactor(a, i, j)));
    let slopes = vmap(grad(|a: Array| det(a))).try_call(stack(all.iter().map(single), 0))?;
    check_close(slopes, stack(all.iter().map(cofactors), 0))
}
