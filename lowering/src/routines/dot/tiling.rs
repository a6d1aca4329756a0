//! Chooses a GPU's tiles for a product, and into how many parts its sums are cut.
//!
//! Large tiles do the most arithmetic for each load, and small ones and cut sums give more cores
//! something to do. A rough count of cycles weighs the two. It assumes a large GPU: a small one is
//! kept busy by any choice, and wgpu does not say which there is.

use traxis_primitives::DType;

use super::Extents;

const CORES: usize = 128;
/// The products that a core computes in a cycle.
const PRODUCTS: usize = 128;
/// The cycles of a launch, and the elements that pass through memory in a cycle.
const LAUNCH: usize = 6000;
const BANDWIDTH: usize = 300;
/// The least cycles for each term of a sum: a slab cannot come from memory any sooner.
const LATENCY: usize = 30;
/// Starting and storing a tile takes as long as this many terms of its sums.
const SETUP: usize = 32;
/// The fewest terms in a part.
const LEAST_DEPTH: usize = 64;

/// The rows and the columns of a tile.
pub(super) type Tile = [usize; 2];

pub(super) fn workgroups(extents: Extents, [height, width]: Tile) -> usize {
    extents.batch * extents.rows.div_ceil(height) * extents.columns.div_ceil(width)
}

fn cycles(extents: Extents, tile @ [height, width]: Tile) -> usize {
    let term = height * width / PRODUCTS + (height + width) / 5;
    // In quarters. A workgroup that is alone on its core leaves it idle at each barrier.
    let waves = (4 * workgroups(extents, tile).div_ceil(CORES)).max(5);
    (waves.saturating_mul(term) / 4).max(LATENCY).saturating_mul(extents.depth + SETUP)
}

pub(super) fn tile(extents: Extents, dtype: DType) -> Tile {
    // The sums of a wider tile of 64-bit numbers would not fit in registers.
    let sides = &[16, 64, 128][..if dtype.size() == 8 { 2 } else { 3 }];
    let tiles = sides.iter().flat_map(|&height| sides.iter().map(move |&width| [height, width]));
    tiles.min_by_key(|&tile| cycles(extents, tile)).expect("there are tiles")
}

pub(super) fn chunks(extents: Extents, dtype: DType) -> usize {
    let Extents { batch, rows, columns, depth } = extents;
    let time = |&chunks: &usize| {
        let parts = Extents { batch: batch * chunks, depth: depth / chunks, ..extents };
        let launches = usize::from(chunks > 1) + usize::from(!depth.is_multiple_of(chunks));
        let partials = (chunks - 1).saturating_mul(batch * rows * columns) / BANDWIDTH;
        cycles(parts, tile(parts, dtype)).saturating_add(launches * LAUNCH + partials)
    };
    let counts = (0..=(depth / LEAST_DEPTH).clamp(1, 1024).ilog2()).map(|power| 1 << power);
    counts.min_by_key(time).expect("one part is possible")
}
