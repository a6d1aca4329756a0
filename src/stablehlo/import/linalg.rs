//! Triangular systems, and the Cholesky and LU factorisations: as StableHLO's operations, and as the
//! calls of LAPACK and cuSOLVER that JAX prints for them.

use anyhow::{Result, bail};
use traxis_primitives::{Atom, DType};

use super::Site;
use crate::linalg::{self, Triangle};
use crate::{Array, arange, scan, select};

/// The factor of the symmetric matrices that have one triangle of `a`, in that same triangle.
fn cholesky(a: &Array, is_lower: bool) -> Array {
    if !is_lower {
        return cholesky(&a.matrix_transpose(), true).matrix_transpose();
    }
    linalg::cholesky(a.tril(0) + a.tril(-1).matrix_transpose())
}

/// `rows` with the elements at these two positions of its last axis exchanged.
fn exchanged(rows: &Array, positions: [&Array; 2]) -> Array {
    let places = crate::iota(rows.shape(), -1, DType::I32);
    let [one, other] = positions.map(|at| places.eq(at.expand_dims(-1)));
    let pick = |is_here: &Array| select(is_here, rows, 0).sum(-1).expand_dims(-1);
    select(&one, pick(&other), select(&other, pick(&one), rows))
}

/// The factors of `a`, the row that each was exchanged with in turn, and the rows' final order.
fn lu(a: &Array) -> [Array; 3] {
    let (factors, order) = linalg::lu(a);
    let step = |rows: Array, (at, wanted): (Array, Array)| {
        let partner = rows.eq(wanted.expand_dims(-1)).argmax(-1);
        (exchanged(&rows, [&at, &partner]), partner)
    };
    let (rows, wanted) = (crate::iota(order.shape(), -1, DType::I32), order.move_axis(-1, 0));
    let partners = scan(step, rows, (arange(wanted.shape()[0]), wanted)).1;
    [factors, partners.move_axis(0, -1), order]
}

/// LAPACK's status: the position, from 1, of the first diagonal element that fails, or else 0.
fn status(a: &Array, fails: impl Fn(Array) -> Array) -> Array {
    let failures = fails(a.diagonal(0));
    select(failures.any(-1), failures.argmax(-1) + 1, 0)
}

impl Site<'_> {
    fn solve(&mut self, is_left: bool, [is_lower, flips, is_unit]: [bool; 3]) -> Result<Atom> {
        let triangle = if is_lower { Triangle::lower() } else { Triangle::upper() };
        let triangle = if flips == is_left { triangle.transposed() } else { triangle };
        let triangle = if is_unit { triangle.unit_diagonal() } else { triangle };
        self.traced(|[a, b]| match is_left {
            true => linalg::solve_triangular(a, b, triangle),
            false => linalg::solve_triangular(a, b.matrix_transpose(), triangle).matrix_transpose(),
        })
    }

    pub(super) fn triangular_solve(&mut self) -> Result<Atom> {
        let (op, flips) = (self.op, self.op.word("transpose_a")? != "NO_TRANSPOSE");
        self.solve(op.flag("left_side")?, [op.flag("lower")?, flips, op.flag("unit_diagonal")?])
    }

    pub(super) fn cholesky(&mut self) -> Result<Atom> {
        let is_lower = self.op.flag("lower")?;
        self.traced(|[a]| cholesky(&a, is_lower))
    }

    /// The results of the library's routine `name`, which is `None` if that is no such library.
    pub(super) fn routine(&mut self, name: &str) -> Result<Option<Vec<Atom>>> {
        let op = self.op;
        let is = |option: &str, letter: u8| anyhow::Ok(op.size(option)? == usize::from(letter));
        let is_library = name.starts_with("lapack_") || name.contains("solver_");
        Ok(Some(match name {
            _ if is_library && name.ends_with("trsm_ffi") => {
                let triangle = [is("uplo", b'L')?, !is("trans_x", b'N')?, is("diag", b'U')?];
                vec![self.solve(is("side", b'L')?, triangle)?]
            }
            _ if is_library && name.ends_with("potrf_ffi") => {
                let is_lower = is("uplo", b'L').or_else(|_| op.flag("lower"))?;
                self.traced_all(|[a]| {
                    let factor = cholesky(&a, is_lower);
                    (factor.clone(), status(&factor, |x| x.is_nan()))
                })?
            }
            _ if is_library && name.ends_with("getrf_ffi") => self.traced_all(|[a]| {
                let [factors, partners, _] = lu(&a);
                (factors.clone(), partners + 1, status(&factors, |x| x.eq(0)))
            })?,
            "LuDecomposition" => self.traced_all(|[a]| lu(&a))?,
            _ if name.ends_with("_lu_pivots_to_permutation") => {
                let shape = &self.result()?.shape;
                self.traced_all(|[partners]| {
                    let (rows, partners) =
                        (crate::iota(shape, -1, DType::I32), partners.move_axis(-1, 0));
                    let step = |rows, (at, partner)| (exchanged(&rows, [&at, &partner]), ());
                    scan(step, rows, (arange(partners.shape()[0]), partners)).0
                })?
            }
            _ if is_library || ["Qr", "Eigh"].contains(&name) => {
                bail!("@{name}: factorisations other than Cholesky and LU are not supported")
            }
            _ => return Ok(None),
        }))
    }
}
