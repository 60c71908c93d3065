# frozen_string_literal: true

# One of a user's orders. Its +item+ is nil if the shop did not tell us about it.
Order = Struct.new(:id, :item, :status) do
  # Nil if there is no list. In a fragment, reading a pending answer stops it, and it runs again when that is there.
  def self.of(user)
    ids = Services.json(Sidefetch.get(Services.url("/orders"), headers: user.api_headers))
    return unless ids.is_a?(Array) && ids.all?(Integer)

    results = Sidefetch.get_many(ids.map { |id| Services.url("/orders/#{id}") }, headers: user.api_headers)
    ids.zip(results).map { |id, result| new(id, *Hash.try_convert(Services.json(result))&.values_at("item", "status")) }
  end
end
