uint8 DIGESTS=0                 # from this row on
uint8 VIEW=1                    # of this row

uint64 target
uint8 kind
uint64 row
