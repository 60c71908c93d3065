# frozen_string_literal: true

require "digest"
require "zlib"

module Sidefetch
  module Transports
    # Chooses among memcached servers as the daemon and Dalli do.
    class HashRing
      POINTS_A_SERVER = 160
      FAILOVER_TRIES = 20

      def initialize(servers)
        total = servers.sum(&:weight)
        points = servers.flat_map do |server|
          count = servers.size * POINTS_A_SERVER * server.weight / total
          Array.new(count) { |index| [Digest::SHA1.digest("#{server}:#{index}").unpack1("N"), server] }
        end
        @points = points.sort_by(&:first)
      end

      # The first server for +key+ that the block takes, or nil.
      def server_for(key)
        FAILOVER_TRIES.times do |try|
          server = owner(Zlib.crc32(try.zero? ? key : "#{try - 1}#{key}"))
          return server if yield server
        end
        nil
      end

      private

      def owner(hash) = @points[(@points.bsearch_index { |point, _| point > hash } || 0) - 1].last
    end
  end
end
