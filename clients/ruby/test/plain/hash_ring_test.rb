# frozen_string_literal: true

require "test_helper"
require "dalli"
require "sidefetch"

class HashRingTest < Minitest::Test
  SERVERS = %w[a.example:11211 b.example:11212:3 c.example:11211].freeze

  def test_keys_go_where_dalli_puts_them_also_past_a_dead_server
    servers = Sidefetch::Settings.memcache_servers("MEMCACHE_SERVERS", SERVERS.join(","))
    ring = Sidefetch::Transports::HashRing.new(servers)
    dalli = Dalli::Client.new(SERVERS.dup).send(:ring)
    [nil, "b.example:11212"].each do |dead|
      dalli.servers.each do |server|
        server.singleton_class.remove_method(:alive?) if dead
        server.define_singleton_method(:alive?) { name != dead }
      end
      keys = Array.new(500) { |index| "key#{index}" }

      assert_equal(keys.map { |key| dalli.server_for_key(key).name },
                   keys.map { |key| ring.server_for(key) { |server| server.to_s != dead }.to_s })
    end
  end
end
