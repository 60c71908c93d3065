# frozen_string_literal: true

require "fileutils"

module Sidefetch
  module Daemon
    # Tells an app's processes where its daemon listens. The one process that runs the daemon holds a lock on the file,
    # so an address that a killed process left behind is never used.
    class AddressFile
      # Each address overwrites the whole of the last, so that no reader sees a mixture.
      BYTES = 128

      def initialize(path)
        @path = path
      end

      # The daemon's URL, or nil if no process runs one.
      def read
        File.open(@path) { |file| file.read[/\S+/] unless file.flock(File::LOCK_SH | File::LOCK_NB) }
      rescue Errno::ENOENT
        nil
      end

      def open
        FileUtils.mkdir_p(File.dirname(@path))
        @file = File.open(@path, File::RDWR | File::CREAT, 0o644)
      end

      # Waits until no other process holds the file. Forked children share the lock, so closing would not release it.
      def hold
        @file.flock(File::LOCK_EX)
        yield
      ensure
        @file.flock(File::LOCK_UN)
      end

      def write(url) = @file.pwrite(url.ljust(BYTES), 0)
    end
  end
end
