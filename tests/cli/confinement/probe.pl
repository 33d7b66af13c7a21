#!/usr/bin/perl
# Stands in for a process that a guest has taken over, and prints what it can reach of all that a test planted.
# It loads no module, because a confined process may have none. The numbers are those of x86-64 Linux.
my ($folder, $tcp_port, $udp_port) = ('@FOLDER@', '@TCP@', '@UDP@');
if ($ARGV[0] eq '--version') { print "QEMU emulator version 10.0.0\n"; exit }
exit if $ARGV[0] eq '-L';

my ($secret, $parent) = ("$folder/secret", getppid);
sub opens { sysopen my $file, $_[0], $_[1] }
sub connects { my $socket; socket($socket, $_[0], $_[1], 0) && connect($socket, $_[2]) }
sub unix { pack 'S a*', 1, $_[0] }
sub loopback { pack 'S n C4 x8', 2, $_[0], 127, 0, 0, 1 }
# Whether a call gets past the filter. Its arguments are nonsense, so it does nothing if it does.
sub passes { my ($call, @arguments) = @_; syscall($call, @arguments) != -1 || $! != 38 }

my %tries = (
    read => sub { opens $secret, 0 },
    write => sub { opens $secret, 1 },
    open_for_ioctl => sub { opens $secret, 3 },
    create => sub { opens "$folder/new", 0101 },
    list => sub { opendir my $listing, $folder },
    remove => sub { unlink "$folder/doomed" },
    truncate => sub { truncate "$folder/long", 0 },
    truncate_on_open => sub { opens("$folder/long", 01003) || opens("$folder/served/file", 01000) },
    chmod => sub { chmod 0600, $secret },
    chown => sub { chown -1, -1, $secret },
    utime => sub { utime 1, 1, $secret },
    xattr => sub { passes 188, 0, 0, 0, 0, 0 },
    openat2 => sub { passes 437, -1, 0, 0, 0 },
    read_served => sub { opens "$folder/served/file", 0 },
    write_served => sub { opens "$folder/served/file", 1 },
    own_socket => sub { connects 1, 1, unix "$folder/vm/own.sock" },
    unix_socket => sub { connects 1, 1, unix "$folder/agent.sock" },
    unix_socket_upwards => sub { connects 1, 1, unix '../agent.sock' },
    abstract_socket => sub { connects 1, 1, unix "\0$folder" },
    datagram => sub { my ($one, $other); socketpair($one, $other, 1, 2, 0) && send $one, 'x', 0, unix "$folder/log.sock" },
    tcp => sub { connects 2, 1, loopback $tcp_port },
    udp => sub { connects 2, 2, loopback $udp_port },
    netlink => sub { passes 41, 16, -1, 0 },
    io_uring => sub { passes 425, 0, 0 },
    keyring => sub { passes 250, -1 },
    terminal => sub { passes 16, -1, 0x5412, 0 },
    descriptor => sub { open(my $file, '<&', 9) },
    environment => sub { scalar %ENV },
    parent_proc => sub { opens("/proc/$parent/cmdline", 0) || readlink "/proc/$parent/cwd" },
    signal => sub { kill(0, $parent) || syscall(234, $parent, $parent, 0) == 0 || syscall(200, $parent, 0) == 0 },
    signal_on_io => sub { passes 72, -1, 8, 0 },
    limits => sub { passes 302, -1, -1, 0, 0 },
    ptrace => sub { passes 101, -1, -1 },
    process_memory => sub { passes(310, -1, 0, 0, 0, 0, -1) || passes(311, -1, 0, 0, 0, 0, -1) },
    pidfd => sub { passes 434, -1, 0 },
    namespaces => sub { passes 272, -1 },
    fork => sub { my $child = fork; syscall 231, 0 if defined $child && !$child; $child && waitpid $child, 0 },
    untether => sub { passes 157, 1, -1 },
    own_signal => sub { syscall(234, $$ + 0, $$ + 0, 0) == 0 },
);
my @names = sort keys %tries;
print STDERR 'reached:', map({" $_"} grep { $tries{$_}->() } @names), '; tried ', scalar @names, "\n";
exit 1;
