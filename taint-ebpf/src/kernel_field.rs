//! The members of kernel structures that the programs read.
//!
//! Rust has no CO-RE, so the daemon looks each offset up in the running kernel's BTF and patches
//! it into the `OFFSETS` global, in the order given here.

macro_rules! kernel_fields {
    ($($variant:ident = $path:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Field { $($variant,)* }

        /// `structure.member`, where the member may be nested. `|` separates the spellings of different kernels.
        pub const FIELD_PATHS: &[&str] = &[$($path,)*];
    };
}

kernel_fields! {
    TaskPid = "task_struct.pid",
    TaskTgid = "task_struct.tgid",
    TaskMemory = "task_struct.mm",
    TaskFlags = "task_struct.flags",
    TaskLeader = "task_struct.group_leader",
    TaskStart = "task_struct.start_boottime",
    TaskExecs = "task_struct.self_exec_id",
    TaskExecsAtFork = "task_struct.parent_exec_id",
    TaskCredentials = "task_struct.cred",
    TaskOwnCredentials = "task_struct.real_cred",
    TaskCgroups = "task_struct.cgroups",
    UnifiedCgroup = "css_set.dfl_cgrp",
    CgroupNode = "cgroup.kn",
    CgroupId = "kernfs_node.id",
    EffectiveUser = "cred.euid",
    EffectiveGroup = "cred.egid",
    EffectiveCapabilities = "cred.cap_effective",
    UserNamespace = "cred.user_ns",
    NamespaceLevel = "user_namespace.level",
    PidNumber = "pid.numbers",
    PidTask = "pid.tasks",
    TaskPidLink = "task_struct.pid_links",
    ProcPid = "proc_inode.pid",
    ProcInode = "proc_inode.vfs_inode",
    FileInode = "file.f_inode",
    FileEntry = "file.f_path.dentry",
    FileMode = "file.f_mode",
    FileFlags = "file.f_flags",
    EntryParent = "dentry.d_parent",
    EntryName = "dentry.d_name.name",
    EntryNameLength = "dentry.d_name.len",
    EntryNameHash = "dentry.d_name.hash",
    EntryInode = "dentry.d_inode",
    EntryFilesystem = "dentry.d_sb",
    EntryAlias = "dentry.d_alias|dentry.d_u.d_alias",
    InodeMode = "inode.i_mode",
    InodeUser = "inode.i_uid",
    InodeGroup = "inode.i_gid",
    InodeNumber = "inode.i_ino",
    InodeGeneration = "inode.i_generation",
    InodeSize = "inode.i_size",
    InodeLinks = "inode.i_nlink",
    InodeWriters = "inode.i_writecount",
    InodeFilesystem = "inode.i_sb",
    InodeAliases = "inode.i_dentry",
    InodePipe = "inode.i_pipe",
    FilesystemDevice = "super_block.s_dev",
    FilesystemMagic = "super_block.s_magic",
    AttributesGiven = "iattr.ia_valid",
    AttributesSize = "iattr.ia_size",
    SyscallNumber = "pt_regs.orig_ax|pt_regs.syscallno",
    SocketInode = "socket_alloc.vfs_inode",
    SocketState = "socket.sk",
    SocketOwner = "sock.sk_socket",
    SocketFamily = "sock.__sk_common.skc_family",
    SocketType = "sock.sk_type",
    SocketProtocol = "sock.sk_protocol",
    SocketCgroup = "sock.sk_cgrp_data.cgroup",
    SocketPeerPid = "sock.sk_peer_pid",
    UnixPeer = "unix_sock.peer",
    UnixAddress = "unix_sock.addr",
    UnixEntry = "unix_sock.path.dentry",
    UnixAddressLength = "unix_address.len",
    UnixAddressName = "unix_address.name",
    ArgumentsStart = "mm_struct.arg_start",
    ArgumentsEnd = "mm_struct.arg_end",
}

pub type Offsets = [u32; FIELD_PATHS.len()];
