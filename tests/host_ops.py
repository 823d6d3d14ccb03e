"""The ops of the tables that take native dtypes but have no lowering, by family.

Each of them is a host step. An op that has a lowering is held to it, whether or not it is here.
"""

_NAMES = """
    LinSpace

    InvertPermutation

    DrawBoundingBoxesV2 ExtractGlimpseV2
    StatelessSampleDistortedBoundingBox

    MatrixSquareRoot

    PopulationCount

    IsotonicRegression

    HistogramFixedWidth ListDiff UnravelIndex

    BesselJ0 BesselJ1 BesselY0 BesselY1 FresnelCos FresnelSin SobolSample

    FractionalAvgPool FractionalAvgPoolGrad FractionalMaxPool FractionalMaxPoolGrad

    RaggedFillEmptyRows SparseFillEmptyRows SparseFillEmptyRowsGrad SparseReorder SparseReshape
    SparseSlice SparseSliceGrad SparseSplit SparseToDense

    RaggedGather RaggedRange RaggedTensorToSparse RaggedTensorToTensor

    RaggedBincount SparseDenseCwiseMul SparseReduceSum
    SparseSoftmax SparseTensorDenseAdd
"""

HOST_OPS = frozenset(_NAMES.split())
