/* jemalloc's code finds its data at a fixed distance, so the parts of its image must follow each other. */
SECTIONS
{
  .jemalloc.text : { KEEP(*(.jemalloc.text)) }
  .jemalloc.data : { KEEP(*(.jemalloc.data)) }
  .jemalloc.bss : { KEEP(*(.jemalloc.bss)) }
}
INSERT BEFORE .init;

ASSERT(ADDR(.jemalloc.data) == ADDR(.jemalloc.text) + SIZEOF(.jemalloc.text), "jemalloc's data is out of place");
ASSERT(ADDR(.jemalloc.bss) == ADDR(.jemalloc.data) + SIZEOF(.jemalloc.data), "jemalloc's zeroed data is out of place");
