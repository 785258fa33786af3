//! Runs one half of a WebAssembly module on one value. docs/processors.md gives the interface.

use wasmi::{
    CompilationMode, Config, EnforcedLimits, Engine, Linker, Store, StoreLimits,
    StoreLimitsBuilder, TrapCode,
};

use crate::record::Headers;

const MAX_MODULE_BYTES: usize = 1 << 20;
const BASE_MEMORY: usize = 4 << 20;
const MAX_MEMORY: usize = 64 << 20;
const BASE_FUEL: u64 = 5_000_000;
const FUEL_PER_BYTE: u64 = 200;
const BASE_OUTPUT: usize = 64 << 10;
const BAD_INTERFACE: &str = "its exports or the addresses it returned do not follow the interface";

/// A compiled module, or why it could not be compiled.
pub struct Module(Result<wasmi::Module, String>);

impl Module {
    /// Takes the binary format or the text one.
    pub fn compile(bytes: &[u8]) -> Self {
        if bytes.len() > MAX_MODULE_BYTES {
            return Self(Err(format!(
                "its module is over {} MiB",
                MAX_MODULE_BYTES >> 20
            )));
        }
        let mut config = Config::default();
        config
            .consume_fuel(true)
            .compilation_mode(CompilationMode::Eager)
            .enforced_limits(EnforcedLimits::strict());
        let compiled = wasmi::Module::new(&Engine::new(&config), bytes);
        Self(match compiled {
            Err(error) => Err(format!(
                "its module does not compile: {}",
                error.to_string().lines().next().unwrap_or_default()
            )),
            Ok(module) if module.imports().next().is_some() => {
                Err("its module has imports, and none is offered: build it without WASI".into())
            }
            Ok(module)
                if module
                    .get_export("writer")
                    .or(module.get_export("reader"))
                    .is_none() =>
            {
                Err("its module exports neither `writer` nor `reader`".into())
            }
            Ok(module) => Ok(module),
        })
    }

    pub fn problem(&self) -> Option<&str> {
        self.0.as_ref().err().map(String::as_str)
    }

    /// Whether it has this half. A broken module has both, and they fail.
    pub(crate) fn has(&self, half: &str) -> bool {
        self.0
            .as_ref()
            .map_or(true, |module| module.get_export(half).is_some())
    }

    /// Each call has an instance of its own, so nothing survives from one record to the next.
    pub(crate) fn run(
        &self,
        half: &str,
        value: &[u8],
        headers: Headers,
        out: &mut Vec<u8>,
    ) -> Result<(), &str> {
        let module = self.0.as_ref().map_err(String::as_str)?;
        let headers = encode(headers);
        let size = value.len() + headers.len();
        let limits = StoreLimitsBuilder::new()
            .memory_size(MAX_MEMORY.min(BASE_MEMORY + 4 * size))
            .memories(1)
            .tables(1)
            .table_elements(10_000)
            .trap_on_grow_failure(true);
        let mut store = Store::new(module.engine(), limits.build());
        store.limiter(|limits| limits);
        store
            .set_fuel(BASE_FUEL + FUEL_PER_BYTE * size as u64)
            .map_err(explain)?;
        let instance =
            Linker::<StoreLimits>::new(module.engine()).instantiate_and_start(&mut store, module);
        let instance = instance.or(Err(
            "it does not start within its limits of memory and fuel",
        ))?;

        let memory = instance.get_memory(&store, "memory").ok_or(BAD_INTERFACE)?;
        let allocate = instance
            .get_typed_func::<u32, u32>(&store, "allocate")
            .or(Err(BAD_INTERFACE))?;
        let half = instance
            .get_typed_func::<(u32, u32, u32, u32), i64>(&store, half)
            .or(Err(BAD_INTERFACE))?;
        let at = allocate.call(&mut store, size as u32).map_err(explain)?;
        memory
            .write(&mut store, at as usize, value)
            .or(Err(BAD_INTERFACE))?;
        memory
            .write(&mut store, at as usize + value.len(), &headers)
            .or(Err(BAD_INTERFACE))?;
        let arguments = (
            at,
            value.len() as u32,
            at + value.len() as u32,
            headers.len() as u32,
        );
        let result = half.call(&mut store, arguments).map_err(explain)?;

        let result = u64::try_from(result).or(Err("it refused the record"))?;
        let (start, length) = ((result >> 32) as usize, result as u32 as usize);
        if length > BASE_OUTPUT + 2 * value.len() {
            return Err("it returned more than twice the value's size and 64 KiB");
        }
        out.extend_from_slice(
            memory
                .data(&store)
                .get(start..start + length)
                .ok_or(BAD_INTERFACE)?,
        );
        Ok(())
    }
}

fn explain(error: wasmi::Error) -> &'static str {
    match error.as_trap_code() {
        Some(TrapCode::OutOfFuel) => "it ran out of fuel",
        Some(TrapCode::GrowthOperationLimited) => "it ran out of memory",
        _ => "it trapped",
    }
}

fn encode(headers: Headers) -> Vec<u8> {
    let mut encoded = Vec::new();
    for bytes in headers
        .iter()
        .flat_map(|header| [Some(header.name), header.value])
    {
        encoded.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_le_bytes());
        encoded.extend_from_slice(bytes.unwrap_or_default());
    }
    encoded
}
