// Under User-mode Linux each system call, page fault and change of a mapping passes between two processes of the host.
// That is most of the time of a test, so these edits to Linux 6.1 save trips. None touches networking.

/** A file, a statement in it, and what takes its place. */
type Edit = readonly [file: string, statement: string, replacement: string];

const after = (file: string, statement: string, addition: string): Edit => [
  file,
  statement,
  `${statement} ${addition}`,
];
const before = (file: string, statement: string, addition: string): Edit => [
  file,
  statement,
  `${addition} ${statement}`,
];

const TRACER = 'arch/um/os-Linux/skas/process.c';
const PROCESS = 'arch/um/kernel/process.c';
const TRAP = 'arch/um/kernel/trap.c';

/** One fault brings in a block of pages, and one trip maps them all. A child that is about to exec needs few. */
const MAP_IN_BLOCKS: readonly Edit[] = [
  [
    TRAP,
    'flush_tlb_page(vma, address);',
    `{
      extern struct mm_struct *faulting_block;
      bool is_passing = current->group_leader->flags & PF_FORKNOEXEC;
      unsigned long size = vma_is_anonymous(vma) ? SZ_128K : SZ_256K, block = ALIGN_DOWN(address, size), page;
      unsigned long first = max(vma->vm_start, block), end = min(vma->vm_end, block + size);
      faulting_block = mm;
      if (is_write && vma_is_anonymous(vma) && !is_passing)
        for (page = first; page < end; page += PAGE_SIZE) handle_mm_fault(vma, page, FAULT_FLAG_WRITE, NULL);
      faulting_block = NULL;
      if (is_passing) flush_tlb_page(vma, address);
      else flush_tlb_range(vma, first, end);
    }`,
  ],
  before('arch/um/kernel/tlb.c', 'void flush_tlb_page(', 'struct mm_struct *faulting_block;'),
  before('arch/um/kernel/tlb.c', 'address &= PAGE_MASK;', 'if (mm == faulting_block) return;\n'),
  ['mm/memory.c', 'rounddown_pow_of_two(65536);', 'SZ_256K;'],
];

/** The host process of a new address space is a copy of an empty one, not of the parent's with all its mappings. */
const FORK_FROM_EMPTY: readonly Edit[] = [
  [
    'arch/um/kernel/skas/mmu.c',
    'block_signals_trace();\n\tif (from_mm)',
    `block_signals_trace();
    {
      extern unsigned long empty_stack;
      static struct mm_id empty;
      void *batch = NULL;
      if (!empty_stack) {
        empty.stack = empty_stack = get_zeroed_page(GFP_ATOMIC);
        empty.u.pid = start_userspace(empty_stack);
        BUG_ON(empty.u.pid < 0 || unmap(&empty, 0, TASK_SIZE, 1, &batch));
      }
      to_mm->id.u.pid = copy_context_skas0(stack, empty.u.pid);
    }
    if (true) {} else if (from_mm)`,
  ],
  before(TRACER, 'int copy_context_skas0(', 'unsigned long empty_stack;'),
  [TRACER, 'current_stack = current_stub_stack();', 'current_stack = empty_stack;'],
  [PROCESS, 'force_flush_all();', ''],
  ['arch/um/kernel/exec.c', 'unmap(&current->mm->context.id, 0, TASK_SIZE, 1, &data);', '0;'],
];

/** Only a further trip tells a read from a write. Private memory that may be written can take either as a write. */
const FAULT_WITHOUT_ASKING: readonly Edit[] = [
  before(
    TRAP,
    'static void show_segv_info(',
    `int guess_fault(struct faultinfo *fault, void *place, int code) {
      struct vm_area_struct *vma = vma_lookup(current->mm, (unsigned long) place);
      bool is_write = vma && (vma->vm_flags & (VM_WRITE | VM_SHARED)) == VM_WRITE;
      if (!vma || (code != SEGV_MAPERR && !(code == SEGV_ACCERR && is_write))) return 0;
      *fault = (struct faultinfo) { .error_code = is_write ? 2 : 0, .cr2 = (unsigned long) place, .trap_no = 14 };
      return 1;
    }`,
  ),
  after(
    TRACER,
    'if (PTRACE_FULL_FAULTINFO) {',
    `extern int guess_fault(struct faultinfo *, void *, int);
    if (!guess_fault(&regs->faultinfo, si.si_addr, si.si_code))\n`,
  ),
];

const SAVE_VECTORS = '{ extern void save_vectors(void); save_vectors(); }';

/** The vector registers stay in the host process until the kernel needs them. The thread pointer goes with the rest. */
const COPY_FEWER_REGISTERS: readonly Edit[] = [
  before(
    TRACER,
    'void userspace(struct',
    `static unsigned long *unsaved;
    static int unsaved_in;
    void save_vectors(void) {
      if (unsaved) get_fp_registers(unsaved_in, unsaved);
      unsaved = NULL;
    }`,
  ),
  [TRACER, 'if (put_fp_registers(pid, regs->fp))', 'if (!unsaved && put_fp_registers(pid, regs->fp))'],
  [TRACER, 'if (get_fp_registers(pid, regs->fp))', 'unsaved = regs->fp; unsaved_in = pid; if (false)'],
  after(PROCESS, 'to->thread.prev_sched = from;', SAVE_VECTORS),
  after(PROCESS, 'p->thread = (struct thread_struct) INIT_THREAD;', SAVE_VECTORS),
  after('arch/um/kernel/exec.c', 'arch_flush_thread(&current->thread.arch);', SAVE_VECTORS),
  before('arch/um/kernel/signal.c', 'sp = PT_REGS_SP(regs);', SAVE_VECTORS),
  before('arch/x86/um/signal.c', 'if (copy_from_user(&set, &uc->uc_sigmask, sizeof(set)))', SAVE_VECTORS),
  [
    'arch/x86/um/syscalls_64.c',
    'arch_prctl(to, ARCH_SET_FS, (void __user *) to->thread.arch.fs);',
    'to->thread.regs.regs.gp[FS_BASE / sizeof(long)] = to->thread.arch.fs;',
  ],
];

/** At the end of the vDSO's page: the real and the monotonic time, and the cycle counter when they were read. */
const READING = '((volatile unsigned long *) (PAGE + 4096) - 3)';

/** Node and Go read the clock all the time. The kernel leaves them a reading that serves for a million cycles. */
const CLOCK_WITHOUT_CALL: readonly Edit[] = [
  before(
    'arch/x86/um/vdso/vma.c',
    'static int __init init_vdso(void)',
    `#define PAGE page_address(*vdsop)
    void publish_time(void) {
      ${READING}[CLOCK_REALTIME] = ktime_get_real_ns();
      ${READING}[CLOCK_MONOTONIC] = ktime_get_ns();
      ${READING}[2] = __builtin_ia32_rdtsc();
    }`,
  ),
  before(TRACER, 'local_using_sysemu = get_using_sysemu();', '{ extern void publish_time(void); publish_time(); }'),
  after(
    'arch/x86/um/vdso/um_vdso.c',
    'struct __kernel_old_timespec *ts)\n{\n\tlong ret;',
    `unsigned long PAGE;
    asm("lea 0(%%rip), %0; and $-4096, %0" : "=r" (PAGE));
    if ((clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && __builtin_ia32_rdtsc() - ${READING}[2] < 1000000) {
      unsigned long now = ${READING}[clock];
      ts->tv_sec = now / NSEC_PER_SEC;
      ts->tv_nsec = now % NSEC_PER_SEC;
      return 0;
    }`,
  ),
];

export const EDITS_OF_6_1: readonly Edit[] = [
  ...MAP_IN_BLOCKS,
  ...FORK_FROM_EMPTY,
  ...FAULT_WITHOUT_ASKING,
  ...COPY_FEWER_REGISTERS,
  ...CLOCK_WITHOUT_CALL,
];
