module walmask

go 1.25
