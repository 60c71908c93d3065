# frozen_string_literal: true

# One carrier's price for a parcel. Each carrier has an API of its own.
Quote = Struct.new(:carrier, :price) do
  # Asks all three at once, and leaves out any that failed.
  def self.for_parcel(kilograms)
    results = Sidefetch.get_many(requests(kilograms), method: :post, idempotent: true, ttl: 10.minutes)
    results.reject(&:failed?).map { |result| parse(result) }.sort_by(&:price)
  end

  def self.requests(kilograms)
    [{ url: Services.url("/swift/quote"), json: { kilograms: } },
     { url: Services.url("/secure/quote"), json: { kilograms: }, credential: :carrier },
     { url: Services.url("/koeln/quote"), body: "<paket kg=\"#{kilograms}\"/>",
       headers: { "content-type" => "application/xml" } }]
  end

  def self.parse(result)
    return new(*result.json.values_at("carrier", "price")) if result.headers["content-type"].include?("json")

    offer = Nokogiri::XML(result.text, nil, "UTF-8").root
    new(offer.at("firma").text, Float(offer.at("preis").text))
  end
end
