module masks

go 1.25

require walmask v0.0.0

replace walmask => ./walmask_sdk
